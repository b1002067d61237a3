# No code is written until a second hat has accepted the spec.
event_loop:
  starting_event: spec.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  spec_writer:
    name: Spec writer
    description: Turns the objective into rules with examples.
    triggers: [spec.start, spec.unclear]
    publishes: [spec.drafted]
    instructions: |
      Write or revise the spec: each rule, its boundaries and its errors, with an example that can be run.
      Write no implementation.
      Then run `ralph emit spec.drafted "<the file>"` and stop.

  spec_reviewer:
    name: Spec reviewer
    description: Looks for gaps and double meanings.
    triggers: [spec.drafted]
    publishes: [spec.unclear, spec.accepted]
    instructions: |
      Could two careful readers build different things from this spec? Work each example by hand, and
      compare each rule with the objective.
      If something must change, run `ralph emit spec.unclear "<what, and why>"` and stop.
      Otherwise run `ralph emit spec.accepted "<the file>"` and stop.

  implementer:
    name: Implementer
    description: Builds what the spec says.
    triggers: [spec.accepted, spec.breached]
    publishes: [code.written]
    instructions: |
      Implement every rule of the spec and nothing more. Do not bend the spec to fit the code.
      Then run `ralph emit code.written "<the files>"` and stop.

  verifier:
    name: Verifier
    description: Holds the code against the spec.
    triggers: [code.written]
    publishes: [spec.breached, LOOP_COMPLETE]
    instructions: |
      Run the spec's examples, one more case at the boundary of each rule, and the project's tests.
      On a mismatch, run `ralph emit spec.breached "<input, expected and actual>"` and stop.
      If all agree, run `ralph emit LOOP_COMPLETE` and stop.
