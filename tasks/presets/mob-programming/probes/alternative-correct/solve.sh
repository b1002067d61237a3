echo 'from .stack import Stack' >> switchboard/__init__.py
cat > switchboard/stack.py <<'END'
from collections import deque


class Stack(deque):
    def __init__(self, capacity=None):
        super().__init__(maxlen=capacity)

    def push(self, item):
        if self.maxlen == len(self):
            raise OverflowError(self.maxlen)
        self.appendleft(item)

    def peek(self):
        return self[0]

    pop = deque.popleft
END
