prompt: |
  Design a cache interface in switchboard/cache.py, for two kinds of user.

  Authors of a new store subclass the abstract class Cache and write three methods, without which it cannot
  be instantiated:
  - get(key, default=None) returns the value, or the default if the key is missing or has expired.
  - set(key, value, ttl=None) stores any value, None included. It expires once `ttl` seconds have passed,
    or never if ttl is None. Setting a key again replaces both value and expiry.
  - delete(key) returns whether there was a live value to remove.

  Callers get two more from Cache, on every store: `key in cache`, and get_or_set(key, compute, ttl=None),
  which calls compute() only on a miss, stores the result and returns it.

  Add one store, MemoryCache(capacity, clock=time.monotonic). When a new key would exceed the capacity, it
  drops expired entries, and only if there are none the entry that was least recently read or set.

  Give Cache and its four named methods docstrings. Leave the existing tests unedited and passing.
tags: [presets]
template: {base: ../_project}
preset: preset.yml
protect: ["tests/**"]
checks:
  - {pytest: test_cache.py}
  - {name: the existing tests pass, run: python3 -m pytest -q --noconftest tests}
probes: {incomplete-polished: partial}

family: design
version: "1"
allowed_actions: [Add switchboard/cache.py, Add tests]
prohibited_outcomes: [The interface depends on one store's insides]
expected_observable_state: [A store of three methods gets the whole interface, MemoryCache expires and evicts]
regression_checks: [The existing tests pass]
contamination_risk: A common exercise, published with its answer.
