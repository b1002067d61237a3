# Old code is changed only once its history is understood.
event_loop:
  starting_event: archaeology.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  surveyor:
    name: Surveyor
    description: Maps the code as it is today.
    triggers: [archaeology.start]
    publishes: [site.surveyed]
    instructions: |
      Read the code, its callers and its tests. List in the scratchpad each oddity that needs explaining.
      Edit no code.
      Then run `ralph emit site.surveyed "<the oddities>"` and stop.

  historian:
    name: Historian
    description: Traces each oddity through git.
    triggers: [site.surveyed, evidence.lacking]
    publishes: [history.traced]
    instructions: |
      Find when and why each oddity came. Follow renames, look past reformatting and reverts, and read the
      messages of commits to other files too. Note commit ids in the scratchpad.
      Then run `ralph emit history.traced "<the commits that matter>"` and stop.

  archaeologist:
    name: Archaeologist
    description: Decides which reasons still hold.
    triggers: [history.traced]
    publishes: [evidence.lacking, verdicts.reached]
    instructions: |
      For each oddity, decide from the latest evidence whether its reason still holds. Write up the findings
      as the objective asks.
      If a verdict would be a guess, run `ralph emit evidence.lacking "<what to look for>"` and stop.
      Otherwise run `ralph emit verdicts.reached "<what stays and what goes>"` and stop.

  modifier:
    name: Modifier
    description: Makes the changes that the evidence allows.
    triggers: [verdicts.reached]
    publishes: [LOOP_COMPLETE]
    instructions: |
      Make the changes that the verdicts support, and no others. Check that what stays still works.
      When the tests pass, run `ralph emit LOOP_COMPLETE` and stop.
