# Says which backend takes which kind of step. To change that, copy this file and pass it with --phases.
# The first phase with one of its words in the step wins. `...` stands for any text on the same line.
phases:
  - name: megacontext
    backend: gemini
    words: [entire codebase, whole codebase, full codebase, entire repository, all files, architecture overview, 30k]
    advice: Read widely before you conclude, and write the map that later iterations need.
  - name: research
    backend: gemini
    words: [research, search, find, latest, documentation, best practices, best practice]
    advice: Write down what you find, and where you found it.
  - name: media
    backend: gemini
    words: [diagram, diagrams, mockup, mockups, image, images, video, visualization, visualisation, flowchart]
  - name: autonomous
    backend: codex
    words: [fix ... test, fix ... tests, debug, iterate, autonomous, overnight, sandbox, prototype]
    advice: Run the code, fix what fails, and run it again.
  - name: decision
    # Without --council, the default backend decides alone.
    backend: council
    words: [decide, choose, architecture decision, critical, consensus]
    advice: Write down the choice and its reasons.

# This phase takes every other step. Its backend also replaces any backend that has no key.
default: {name: reasoning, backend: claude}

council:
  members: [claude, codex, gemini]
  chair: claude
  threshold: 0.67

# This maps a backend to its model. A backend that is not listed uses its own default.
models: {}
