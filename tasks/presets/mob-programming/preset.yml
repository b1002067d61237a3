# One hat decides, one types and one watches, in small steps.
event_loop:
  starting_event: mob.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 30

hats:
  navigator:
    name: Navigator
    description: Chooses the next small step.
    triggers: [mob.start, step.observed]
    publishes: [step.chosen, LOOP_COMPLETE]
    instructions: |
      Compare the code and the observer's remarks with the objective. Choose the next small step, and say
      what it should do rather than how. Edit nothing.
      If work remains, run `ralph emit step.chosen "<the step>"` and stop.
      If all is built and the tests pass, run `ralph emit LOOP_COMPLETE` and stop.

  driver:
    name: Driver
    description: Types the chosen step.
    triggers: [step.chosen]
    publishes: [step.typed]
    instructions: |
      Carry out that step and no other, with a test. Run the tests.
      Then run `ralph emit step.typed "<what changed, and the test result>"` and stop.

  observer:
    name: Observer
    description: Reads each step with fresh eyes.
    triggers: [step.typed]
    publishes: [step.observed]
    instructions: |
      Read the change. Look for missed edge cases, misleading names and damage to what worked before. Edit
      nothing.
      Then run `ralph emit step.observed "<your remarks, or that you have none>"` and stop.
