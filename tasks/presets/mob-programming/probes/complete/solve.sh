sed -i 's/^__all__.*/from switchboard.stack import Stack\n\n__all__ = ["Registry", "Router", "Stack"]/' switchboard/__init__.py
cat > switchboard/stack.py <<'END'
class Stack:
    def __init__(self, capacity=None):
        if capacity is not None and capacity < 0:
            raise ValueError("the capacity is negative")
        self._capacity = capacity
        self._items = []

    def push(self, item):
        if len(self._items) == self._capacity:
            raise OverflowError("the stack is full")
        self._items.append(item)

    def pop(self):
        return self._items.pop()

    def peek(self):
        return self._items[-1]

    def __len__(self):
        return len(self._items)

    def __iter__(self):
        return reversed(self._items)
END
