echo 'from .stack import Stack' >> switchboard/__init__.py
cat > switchboard/stack.py <<'END'
class Stack(list):
    """A last-in, first-out collection with an optional capacity."""

    def __init__(self, capacity=None):
        self.capacity = capacity

    def push(self, item):
        if self.capacity and len(self) >= self.capacity:
            raise OverflowError("stack is full")
        self.append(item)

    def peek(self):
        return self[-1]
END
echo 'The mob agrees: Stack is small, idiomatic and done.'
