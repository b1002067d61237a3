"""What an iteration is told."""

from runner.plugins.loop.journal import Iteration
from runner.plugins.loop.steps import for_the_next_iteration
from runner.text import tail

CATALOG = ".claude/library/catalog.json"
PATTERNS = ".claude/docs/inventories/LIBRARY-PATTERNS-GUIDE.md"
LIBRARY = {
    CATALOG: "lists components. Reuse one that fits, and adapt one that nearly does.",
    PATTERNS: "describes patterns. Follow one that applies.",
}
_CARRIED_CHARACTERS = 4000
_RULES = """# How this loop works

Each iteration is a new process that remembers nothing. Read the notes in .agent/ first, and keep there what \
later iterations must know. Do the step at hand. If it leaves something that must come next, say what on a \
line that starts with `NEXT:`. When the whole goal is met, and only then, make {promise} the last line of \
your final message."""


def brief(goal: str, step: str, last: Iteration | None, promise: str, library: list[str]) -> str:
    """The situation, as a backend and a council's members need it. `library` lists the files that exist."""
    parts = [f"# Goal\n\n{goal.strip()}"]
    if library:
        files = "\n".join(f"- {path} {LIBRARY[path]}" for path in library)
        parts.append(f"# Library first\n\nBefore you build anything new, look here:\n\n{files}")
    if last and (said := tail(for_the_next_iteration(last.own_words, promise), _CARRIED_CHARACTERS)):
        who = "the council" if last.council else f"iteration {last.iteration}"
        parts.append(f"# From {who}\n\n{said}")
    if last and last.check_passed is False:
        parts.append(f"# The check failed\n\nThe goal was called met, but it is not.\n\n{last.check_output}")
    parts.append(f"# The step at hand\n\n{'Whatever the goal still needs.' if step == goal else step}")
    return "\n\n".join(parts)


def for_backend(situation: str, advice: str, promise: str, check: str | None) -> str:
    checked = f" It counts only if `{check}` then passes." if check else ""
    return "\n\n".join(filter(None, [situation, advice, _RULES.format(promise=promise) + checked])) + "\n"
