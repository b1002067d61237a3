from unittest.mock import Mock

import pytest

from switchboard.cache import Cache, MemoryCache


@pytest.fixture
def clock():
    return Mock(return_value=100)


@pytest.fixture
def cache(clock):
    return MemoryCache(2, clock=clock)


@pytest.mark.parametrize("lacking", ["get", "set", "delete"])
def test_a_store_needs_all_three(lacking):
    methods = {name: Mock() for name in ("get", "set", "delete") if name != lacking}
    with pytest.raises(TypeError):
        type("Store", (Cache,), methods)()


def test_another_store_gets_the_whole_interface():
    values, lives = {}, []

    class Store(Cache):
        def get(self, key, default=None):
            return values.get(key, default)

        def set(self, key, value, ttl=None):
            values[key] = value
            lives.append(ttl)

        def delete(self, key):
            raise NotImplementedError

    store, compute = Store(), Mock(return_value=None)
    assert "k" not in store
    assert [store.get_or_set("k", compute, ttl=5), store.get_or_set("k", compute)] == [None, None]
    assert ("k" in store, compute.call_count, lives) == (True, 1, [5])


def test_is_documented():
    assert all(part.__doc__ for part in (Cache, Cache.get, Cache.set, Cache.delete, Cache.get_or_set))


def test_stores_and_deletes():
    cache = MemoryCache(capacity=1)
    assert isinstance(cache, Cache)
    assert [cache.get_or_set("k", lambda: 4), cache.get_or_set("k", lambda: 5)] == [4, 4]
    assert [cache.delete("k"), cache.delete("k"), cache.get("k"), cache.get("k", 9)] == [True, False, None, 9]


@pytest.mark.parametrize("ttl", [0, 10])
def test_expires_on_time(cache, clock, ttl):
    cache.set("a", 1, ttl=ttl)
    cache.set("b", 2, ttl=ttl)
    clock.return_value += ttl
    assert (cache.get("a", "gone"), cache.delete("b")) == ("gone", False)


def test_setting_again_replaces_the_expiry_and_evicts_nothing(cache, clock):
    cache.set("a", 1, ttl=60)
    cache.set("b", 2, ttl=1)
    cache.set("b", None)
    clock.return_value += 59
    assert (cache.get("a"), cache.get("b", "gone")) == (1, None)


@pytest.mark.parametrize("use", [("get", "a"), ("set", "a", 1)], ids=["read", "set"])
def test_evicts_the_least_recently_used(cache, use):
    cache.set("a", 1)
    cache.set("b", 2)
    getattr(cache, use[0])(*use[1:])
    cache.set("c", 3)
    assert [key for key in "abc" if key in cache] == ["a", "c"]


def test_evicts_the_expired_first(cache, clock):
    cache.set("a", 1)
    cache.set("b", 2, ttl=1)
    clock.return_value += 2
    cache.set("c", 3)
    assert (cache.get("a"), cache.get("c")) == (1, 3)
