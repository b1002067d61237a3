# One hat tries to break the code and another mends it, until nothing breaks.
event_loop:
  starting_event: security.review
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  builder:
    name: Builder
    description: Readies the code for review and lists its promises.
    triggers: [security.review]
    publishes: [surface.mapped]
    instructions: |
      Read the code that the objective names, and build any part that is missing. In the scratchpad, list
      each input that an outsider controls and each promise that the code makes.
      Then run `ralph emit surface.mapped "<the inputs and the promises>"` and stop.

  red_team:
    name: Red team
    description: Looks for inputs that break a promise.
    triggers: [surface.mapped, holes.closed]
    publishes: [holes.found, LOOP_COMPLETE]
    instructions: |
      Try to break each promise with malformed, oversized and misleading input, in tests that use temporary
      files only. A hole counts once a test shows it. Check that good input still works. Fix nothing.
      If you found any, run `ralph emit holes.found "<each hole and its test>"` and stop.
      If every promise held, run `ralph emit LOOP_COMPLETE` and stop.

  fixer:
    name: Fixer
    description: Closes the holes at their cause.
    triggers: [holes.found]
    publishes: [holes.closed]
    instructions: |
      Close each hole for its whole class of input, not for the one example. Refuse nothing that is
      legitimate. Run all the tests.
      Then run `ralph emit holes.closed "<each fix>"` and stop.
