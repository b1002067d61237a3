import abc
import time


class Cache(metaclass=abc.ABCMeta):
    """What every store offers."""

    @abc.abstractmethod
    def delete(self, key):
        """Forget a key. True if it was there."""

    @abc.abstractmethod
    def set(self, key, value, ttl=None):
        """Remember a value."""

    @abc.abstractmethod
    def get(self, key, default=None):
        """Recall a value."""

    def __contains__(self, key):
        return self.get(key, self) is not self

    def get_or_set(self, key, compute, ttl=None):
        """Recall a value, or make and remember it."""
        if (known := self.get(key, self)) is not self:
            return known
        self.set(key, made := compute(), ttl=ttl)
        return made


class MemoryCache(Cache):
    """A list of rows, newest first."""

    def __init__(self, capacity, clock=time.monotonic):
        self.capacity, self.clock, self.rows = capacity, clock, []

    def _take(self, key):
        live = [row for row in self.rows if row[2] is None or self.clock() < row[2]]
        self.rows = [row for row in live if row[0] != key]
        return [row for row in live if row[0] == key]

    def delete(self, key):
        return bool(self._take(key))

    def set(self, key, value, ttl=None):
        self._take(key)
        self.rows = [(key, value, None if ttl is None else self.clock() + ttl), *self.rows][: self.capacity]

    def get(self, key, default=None):
        found = self._take(key)
        self.rows[:0] = found
        return found[0][1] if found else default
