import math
import time
from abc import ABC, abstractmethod

_MISSING = object()


class Cache(ABC):
    """Values by key, which may expire. A store supplies get, set and delete."""

    @abstractmethod
    def get(self, key, default=None):
        """The live value, or the default."""

    @abstractmethod
    def set(self, key, value, ttl=None):
        """Keeps the value for `ttl` seconds, or for good."""

    @abstractmethod
    def delete(self, key):
        """Removes the key, and says whether it was live."""

    def get_or_set(self, key, compute, ttl=None):
        """The live value, computed and stored first if there is none."""
        value = self.get(key, _MISSING)
        if value is _MISSING:
            value = compute()
            self.set(key, value, ttl)
        return value

    def __contains__(self, key):
        return self.get(key, _MISSING) is not _MISSING


class MemoryCache(Cache):
    def __init__(self, capacity, clock=time.monotonic):
        self._capacity = capacity
        self._clock = clock
        self._entries = {}  # least recently used first

    def get(self, key, default=None):
        value, expiry = self._entries.pop(key, (None, -math.inf))
        if expiry <= self._clock():
            return default
        self._entries[key] = (value, expiry)
        return value

    def set(self, key, value, ttl=None):
        now = self._clock()
        self._entries.pop(key, None)
        self._entries[key] = (value, math.inf if ttl is None else now + ttl)
        if len(self._entries) > self._capacity:
            self._entries = {name: entry for name, entry in self._entries.items() if entry[1] > now}
        if len(self._entries) > self._capacity:
            del self._entries[next(iter(self._entries))]

    def delete(self, key):
        return self._entries.pop(key, (None, -math.inf))[1] > self._clock()
