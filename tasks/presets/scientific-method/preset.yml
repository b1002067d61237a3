# A bug is fixed only after an experiment has confirmed its cause.
event_loop:
  starting_event: science.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  observer:
    name: Observer
    description: Reproduces the failure and records the facts.
    triggers: [science.start, fix.failed]
    publishes: [facts.recorded]
    instructions: |
      Reproduce the failure. Write the command, the expected result and the actual one in the scratchpad.
      Offer no explanation yet.
      Then run `ralph emit facts.recorded "<the facts>"` and stop.

  theorist:
    name: Theorist
    description: Proposes a cause that can be tested.
    triggers: [facts.recorded, hypothesis.refuted]
    publishes: [hypothesis.stated]
    instructions: |
      Propose one cause that explains all the facts and has not been refuted. Name a result that would prove
      it wrong.
      Then run `ralph emit hypothesis.stated "<the cause and its prediction>"` and stop.

  experimenter:
    name: Experimenter
    description: Tests the prediction.
    triggers: [hypothesis.stated]
    publishes: [hypothesis.confirmed, hypothesis.refuted]
    instructions: |
      Run the smallest experiment that could refute the hypothesis. Change one thing at a time, and undo it
      afterwards.
      If the prediction held, run `ralph emit hypothesis.confirmed "<the evidence>"` and stop.
      If not, run `ralph emit hypothesis.refuted "<what happened instead>"` and stop.

  fixer:
    name: Fixer
    description: Removes the confirmed cause.
    triggers: [hypothesis.confirmed]
    publishes: [fix.failed, LOOP_COMPLETE]
    instructions: |
      Fix the cause in every place where it occurs, not only where a test shows it. Repeat the experiment
      and run all the tests.
      If anything still fails, run `ralph emit fix.failed "<the failure>"` and stop.
      Otherwise run `ralph emit LOOP_COMPLETE` and stop.
