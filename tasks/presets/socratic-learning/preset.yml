# An explanation is questioned until the code bears out every claim in it.
event_loop:
  starting_event: learn.start
  completion_promise: LOOP_COMPLETE
  max_iterations: 20

hats:
  explorer:
    name: Explorer
    description: Reads the code and drafts an explanation.
    triggers: [learn.start]
    publishes: [draft.ready]
    instructions: |
      Read the code and all that it calls. Draft the explanation where the objective asks for it, and note
      in the scratchpad which claims you only assumed. Change no code.
      Then run `ralph emit draft.ready "<the file, and your doubts>"` and stop.

  questioner:
    name: Questioner
    description: Asks what the draft cannot yet answer.
    triggers: [draft.ready, answers.ready]
    publishes: [questions.asked, LOOP_COMPLETE]
    instructions: |
      Read the draft as a doubtful newcomer. Look for claims without evidence, for edge cases, and for parts
      of the objective that it skips. Do not repeat a settled question.
      If doubts remain, run `ralph emit questions.asked "<up to three questions>"` and stop.
      If none do, run `ralph emit LOOP_COMPLETE` and stop.

  answerer:
    name: Answerer
    description: Settles questions by running the code.
    triggers: [questions.asked]
    publishes: [answers.ready]
    instructions: |
      Predict each answer, then run the code to see. Where you were wrong, correct the draft and say why.
      Then run `ralph emit answers.ready "<each answer and its evidence>"` and stop.
