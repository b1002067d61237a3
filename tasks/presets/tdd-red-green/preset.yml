# A failing test, the least code that passes it, then a clean-up; once for each behaviour.
event_loop:
  starting_event: tdd.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 30

hats:
  test_writer:
    name: Test writer
    description: Writes the next failing test.
    triggers: [tdd.start, behaviour.missing]
    publishes: [test.written]
    instructions: |
      Pick one behaviour of the objective that no test pins down. Write a test that a plausible wrong
      implementation would fail, and run it. Write no production code.
      Then run `ralph emit test.written "<the test, and how it fails>"` and stop.

  implementer:
    name: Implementer
    description: Makes the new test pass.
    triggers: [test.written]
    publishes: [test.passing]
    instructions: |
      Write the least code that passes the new test, without editing any test. Run the whole suite.
      When it is green, run `ralph emit test.passing "<what you changed>"` and stop.

  refactorer:
    name: Refactorer
    description: Cleans up, and decides whether another cycle is due.
    triggers: [test.passing]
    publishes: [behaviour.missing, LOOP_COMPLETE]
    instructions: |
      Remove repetition and unclear names while the suite stays green. Then hold each rule of the objective
      against the tests: would one fail if the rule were broken?
      If a rule is unguarded, run `ralph emit behaviour.missing "<the rule>"` and stop.
      If none is, run `ralph emit LOOP_COMPLETE` and stop.
