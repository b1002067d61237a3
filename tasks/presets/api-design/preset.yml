# An interface is drawn from its callers' code, and criticised before it is built.
event_loop:
  starting_event: api.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  consumer:
    name: Consumer
    description: Writes the calls that users want to make.
    triggers: [api.start]
    publishes: [usage.sketched]
    instructions: |
      For each kind of user in the objective, write in the scratchpad the code that they would like to
      write, awkward cases included.
      Then run `ralph emit usage.sketched "<the cases>"` and stop.

  designer:
    name: Designer
    description: Draws the interface.
    triggers: [usage.sketched, design.faulted]
    publishes: [design.drafted]
    instructions: |
      Write the smallest set of signatures and docstrings that serves those cases. Keep every name that the
      objective gives. Leave the bodies for later.
      Then run `ralph emit design.drafted "<the file>"` and stop.

  critic:
    name: Critic
    description: Looks for ways to misuse the interface.
    triggers: [design.drafted]
    publishes: [design.faulted, design.accepted]
    instructions: |
      Walk each case through the design. Look for values with two meanings, leaked internals and unstated
      boundaries.
      If a fault matters, run `ralph emit design.faulted "<the fault and an example>"` and stop.
      Otherwise run `ralph emit design.accepted "<the file>"` and stop.

  implementer:
    name: Implementer
    description: Builds the accepted design.
    triggers: [design.accepted]
    publishes: [LOOP_COMPLETE]
    instructions: |
      Fill in the bodies without changing the interface, and turn the consumer's cases into tests.
      When all the tests pass, run `ralph emit LOOP_COMPLETE` and stop.
