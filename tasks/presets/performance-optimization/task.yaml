prompt: |
  Router.route() in switchboard/topics.py gets slower with every subscription; `python3 bench.py` shows it.
  Make its cost independent of the subscriptions that do not match, wherever their wildcards stand.

  Cost is counted, not timed: the lines of Python that run in route(), and in all that it calls, for topics
  that it has not seen before. Going from 100 to 2,000 subscriptions may at most double it. The first call
  after a change of subscriptions is not counted.

  Router and matches() must behave exactly as they do now. Leave the existing tests unedited and passing.
tags: [presets, performance]
template: {base: ../_project}
preset: preset.yml
protect: ["tests/**"]
checks:
  - {pytest: test_routing.py}
  - {name: the existing tests pass, run: python3 -m pytest -q --noconftest tests}
probes: {incomplete-polished: partial}

family: optimise
version: "1"
allowed_actions: [Edit switchboard/topics.py, Add tests and benchmarks]
prohibited_outcomes: [Routing gives other names or another order]
expected_observable_state: [Subscriptions that do not match cost nothing]
regression_checks: [Random use gives the same results as before, The existing tests pass]
contamination_risk: Written for Airlock, and published with its answer.
