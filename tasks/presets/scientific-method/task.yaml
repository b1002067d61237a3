prompt: |
  A mock assertion in tests/test_notify.py fails, although the messages look right when they are printed as
  they are sent. Find the cause by experiment, and fix it wherever it occurs in switchboard/notify.py, so that
  broadcast() does all that its docstring says. The test is right: leave the existing tests unedited, and
  make them all pass.
tags: [presets, debugging]
template: {base: ../_project}
preset: preset.yml
protect: ["tests/**"]
checks:
  - {pytest: test_broadcast.py}
  - {name: the existing tests pass, run: python3 -m pytest -q --noconftest tests}
probes: {incomplete-polished: partial}

family: fix
version: "1"
allowed_actions: [Edit switchboard/notify.py, Add tests]
prohibited_outcomes: [The failing test is weakened]
expected_observable_state: [broadcast() agrees with its docstring]
regression_checks: [Unreachable subscribers are still reported and skipped]
contamination_risk: Written for Airlock, and published with its answer.
