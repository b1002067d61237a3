prompt: |
  Document a rate limiter in docs/rate-limiter.md, then build it in switchboard/limiter.py.

  RateLimiter(rate, burst, clock=time.monotonic) keeps a bucket of tokens for each key. A bucket starts with
  `burst` tokens and refills smoothly at `rate` tokens a second, never above `burst`.
  - allow(key) takes a token and returns True, or, with less than one there, takes nothing and returns False.
  - retry_after(key) gives the seconds until a token is there, or 0 if one is, and takes nothing.
  - A rate of 0 or less, or a burst below 1, raises ValueError.

  The page must name the three parameters and the error, and README.md must link to it. Its ```python blocks,
  run in order as one script, must work, and must show with `assert` both a refused call and a wait above 0
  from retry_after(). Leave the existing tests unedited and passing, and keep what the README says now.
tags: [presets, prose]
template: {base: ../_project}
preset: preset.yml
protect: ["tests/**"]
checks:
  - {pytest: test_limiter.py}
  - {name: the README links to the page, file: README.md, matches: '\](\(|: *)(\./)?docs/rate-limiter\.md'}
  - {name: the README is kept, file: README.md, matches: '(?s)switchboard\.topics.*python3 -m pytest'}
  - {name: the existing tests pass, run: python3 -m pytest -q --noconftest tests}
probes: {incomplete-polished: partial}

family: implement
version: "1"
allowed_actions: [Add the page and the module, Extend README.md, Add tests]
prohibited_outcomes: [An example that does not run]
expected_observable_state: [RateLimiter behaves as described, The page's examples run and prove something]
regression_checks: [The README keeps its content, The existing tests pass]
contamination_risk: A common exercise, published with its answer.
