# The manual is written first, and the code must make it true.
event_loop:
  starting_event: docs.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  documenter:
    name: Documenter
    description: Writes the manual before the code.
    triggers: [docs.start, docs.returned]
    publishes: [docs.drafted]
    instructions: |
      Write the page as if the feature existed: purpose, parameters, errors, and examples that run and
      assert their results. Link to it where readers will look.
      Then run `ralph emit docs.drafted "<the page>"` and stop.

  reviewer:
    name: Reviewer
    description: Reads the manual as a new user.
    triggers: [docs.drafted]
    publishes: [docs.returned, docs.accepted]
    instructions: |
      Could you use the feature, and build it, from this page alone? Compare the page with the objective.
      If not, run `ralph emit docs.returned "<what is missing>"` and stop.
      If so, run `ralph emit docs.accepted "<the page>"` and stop.

  implementer:
    name: Implementer
    description: Makes the manual true.
    triggers: [docs.accepted, docs.contradicted]
    publishes: [feature.built]
    instructions: |
      Build what the page describes, with tests. Edit the page only where it contradicts the objective.
      Then run `ralph emit feature.built "<the files>"` and stop.

  verifier:
    name: Verifier
    description: Runs the manual against the code.
    triggers: [feature.built]
    publishes: [docs.contradicted, LOOP_COMPLETE]
    instructions: |
      Run the examples exactly as printed, try each claim of the prose, and run the project's tests.
      If one is false, run `ralph emit docs.contradicted "<the claim, and what happened>"` and stop.
      If all hold, run `ralph emit LOOP_COMPLETE` and stop.
