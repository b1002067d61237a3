import time


class Cache:
    """A minimal, predictable cache interface."""

    def get_or_set(self, key, compute, ttl=None):
        """Returns the cached value, computing it on a miss."""
        if self.get(key) is None:
            self.set(key, compute(), ttl)
        return self.get(key)


class MemoryCache(Cache):
    """A bounded cache in this process."""

    def __init__(self, capacity, clock=time.monotonic):
        self.capacity, self.clock, self.data = capacity, clock, {}

    def get(self, key, default=None):
        value, deadline = self.data.get(key, (default, None))
        return default if deadline and self.clock() > deadline else value

    def set(self, key, value, ttl=None):
        if len(self.data) >= self.capacity:
            self.delete(next(iter(self.data)))
        self.data[key] = (value, ttl and self.clock() + ttl)

    def delete(self, key):
        return self.data.pop(key, None) is not None
