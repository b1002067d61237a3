# Restore service first, then find the cause and keep it from coming back.
event_loop:
  starting_event: incident.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  observer:
    name: Observer
    description: Establishes what is broken.
    triggers: [incident.start]
    publishes: [impact.known]
    instructions: |
      Reproduce the failure in the way that it was reported. Record what fails, where, and who is affected.
      Change nothing.
      Then run `ralph emit impact.known "<the symptoms and the command>"` and stop.

  mitigator:
    name: Mitigator
    description: Limits the harm.
    triggers: [impact.known]
    publishes: [harm.limited]
    instructions: |
      Make the smallest reversible change that restores service, if there is a safe one. Never skip a test
      or weaken a check.
      Then run `ralph emit harm.limited "<what you did, or why nothing>"` and stop.

  investigator:
    name: Investigator
    description: Finds every cause.
    triggers: [harm.limited, incident.reopened]
    publishes: [cause.found]
    instructions: |
      Vary one difference between the working and the failing setting at a time. There may be several
      causes. Search for other code with the same fault.
      Then run `ralph emit cause.found "<each trigger, cause and place>"` and stop.

  fixer:
    name: Fixer
    description: Makes the lasting fix and writes the postmortem.
    triggers: [cause.found]
    publishes: [incident.reopened, LOOP_COMPLETE]
    instructions: |
      Replace the stopgap with a fix of each cause, and add tests for them. Write the postmortem. Run the
      command that failed.
      If it still fails, run `ralph emit incident.reopened "<the output>"` and stop.
      If it passes, run `ralph emit LOOP_COMPLETE` and stop.
