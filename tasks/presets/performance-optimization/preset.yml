# Measure, change one thing, measure again.
event_loop:
  starting_event: perf.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  profiler:
    name: Profiler
    description: Measures the cost and checks the results.
    triggers: [perf.start, change.made]
    publishes: [cost.measured, LOOP_COMPLETE]
    instructions: |
      Measure by the objective's own yardstick, at several sizes and on several shapes of input. Keep the
      figures in the scratchpad. After a change, also check that the results equal those of the original
      code.
      If the target is missed or a result differs, run `ralph emit cost.measured "<the figures>"` and stop.
      Otherwise run `ralph emit LOOP_COMPLETE` and stop.

  analyst:
    name: Analyst
    description: Finds where the cost comes from.
    triggers: [cost.measured]
    publishes: [bottleneck.found]
    instructions: |
      Explain how the cost grows, and from which lines. Propose the one change that gains most, and list the
      behaviour that it must keep. Edit nothing.
      Then run `ralph emit bottleneck.found "<the cause and the change>"` and stop.

  optimizer:
    name: Optimizer
    description: Makes one change.
    triggers: [bottleneck.found]
    publishes: [change.made]
    instructions: |
      Make the proposed change and nothing else. Run the tests.
      Then run `ralph emit change.made "<what changed>"` and stop.
