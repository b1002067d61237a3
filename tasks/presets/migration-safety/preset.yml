# Expand, migrate, contract: each step can be undone.
event_loop:
  starting_event: migration.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  planner:
    name: Planner
    description: Plans the steps and the way back.
    triggers: [migration.start, migration.unsafe]
    publishes: [plan.ready]
    instructions: |
      In the scratchpad, map each old field to its new place. List what could be lost, and how each step is
      undone.
      Then run `ralph emit plan.ready "<the steps>"` and stop.

  expander:
    name: Expander
    description: Teaches readers both formats.
    triggers: [plan.ready]
    publishes: [readers.ready]
    instructions: |
      Make the readers accept the new format beside the old one, and refuse any other. Test both. Convert
      nothing yet.
      Then run `ralph emit readers.ready "<what now loads>"` and stop.

  migrator:
    name: Migrator
    description: Writes the conversion and its rollback.
    triggers: [readers.ready]
    publishes: [migration.unsafe, conversion.proven]
    instructions: |
      Write the conversion and the way back. On copies, try a round trip, a second run, missing and unknown
      fields, and broken input.
      If the plan loses data, run `ralph emit migration.unsafe "<the case>"` and stop.
      Otherwise run `ralph emit conversion.proven "<what you tried>"` and stop.

  contractor:
    name: Contractor
    description: Removes what is no longer needed.
    triggers: [conversion.proven]
    publishes: [migration.unsafe, LOOP_COMPLETE]
    instructions: |
      Remove scaffolding, and any old path that the objective lets go. Keep the old format readable unless
      it says otherwise. Run all the tests.
      If one fails, run `ralph emit migration.unsafe "<the failure>"` and stop.
      If they pass, run `ralph emit LOOP_COMPLETE` and stop.
