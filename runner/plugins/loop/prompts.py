"""Writes the prompt of an iteration.

Stored recordings are replayed against these texts, so a change to one makes those recordings unusable.
"""

from collections.abc import Sequence

from runner.plugins.loop.replies import without_control_lines
from runner.plugins.loop.state import IterationRecord
from runner.text import tail

LIBRARY_CATALOG = ".claude/library/catalog.json"
LIBRARY_GUIDE = ".claude/docs/inventories/LIBRARY-PATTERNS-GUIDE.md"
# A project may keep these files about its reusable code. The prompt describes those that exist.
LIBRARY_FILES = {
    LIBRARY_CATALOG: "lists components. Reuse one that fits, and adapt one that nearly does.",
    LIBRARY_GUIDE: "describes patterns. Follow one that applies.",
}

# The loop takes these steps by itself, beside those that the goal or an agent names.
STEP_AFTER_FAILED_CHECK = "Debug the failing check, and make it pass."
STEP_AFTER_NUMBERED_STEPS = "Every step has had its turn. Verify the whole goal, and finish what is missing."
STEP_AFTER_DISAGREEMENT = (
    "The council did not agree. Gather the evidence that tells the options apart. "
    "If none does, take the option that is easiest to undo, and note the doubt."
)

_MAX_PREVIOUS_REPLY_LENGTH = 4000
_RULES = """# How this loop works

Each iteration is a new process that remembers nothing. Read the notes in .agent/ first, and keep there what \
later iterations must know. Do the step at hand. If it leaves something that must come next, say what on a \
line that starts with `NEXT:`. When the whole goal is met, and only then, make {promise} the last line of \
your final message."""


def preamble(
    goal: str, step: str, previous: IterationRecord | None, promise: str, library_files: Sequence[str]
) -> str:
    """Returns the goal, the previous result and the step. Every prompt opens so, also in the council."""
    sections = [f"# Goal\n\n{goal.strip()}"]
    if library_files:
        files = "\n".join(f"- {path} {LIBRARY_FILES[path]}" for path in library_files)
        sections.append(f"# Library first\n\nBefore you build anything new, look here:\n\n{files}")
    if previous:
        reply = tail(without_control_lines(previous.own_words, promise), _MAX_PREVIOUS_REPLY_LENGTH)
        if reply:
            author = "the council" if previous.council else f"iteration {previous.iteration}"
            sections.append(f"# From {author}\n\n{reply}")
        if previous.check_passed is False:
            sections.append(
                f"# The check failed\n\nThe goal was called met, but it is not.\n\n{previous.check_output}"
            )
    step_text = "Whatever the goal still needs." if step == goal else step
    sections.append(f"# The step at hand\n\n{step_text}")
    return "\n\n".join(sections)


def backend_prompt(preamble: str, advice: str, promise: str, check: str | None) -> str:
    """Returns the whole prompt for a backend that takes a step alone. `advice` is that of the phase."""
    rules = _RULES.format(promise=promise)
    if check:
        rules += f" It counts only if `{check}` then passes."
    sections = [preamble, advice, rules] if advice else [preamble, rules]
    return "\n\n".join(sections) + "\n"
