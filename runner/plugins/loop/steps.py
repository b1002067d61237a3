"""Reads a goal for its steps and its promise, and a final message for what the agent itself said."""

import re
import textwrap
from itertools import pairwise

from runner.text import printable

DEFAULT_PROMISE = "DONE"
_FENCED = re.compile(r"^[ \t]*```.*?^[ \t]*```", re.DOTALL | re.MULTILINE)
_NUMBER = r"(?:step[ \t]+(\d{1,3})[.):]|\(?(\d{1,3})[.)])[ \t]+(?=\S)"
_LISTED = re.compile(rf"^([ \t]*)(?:#+[ \t]*)?{_NUMBER}", re.IGNORECASE | re.MULTILINE)
_INLINE = re.compile(rf"(?<!\S)(){_NUMBER}", re.IGNORECASE)
_TAG = re.compile(r"<promise>([^<]*)</promise>")
_NEXT = re.compile(r"^[ \t*_#>-]*NEXT[*_]*:[*_]*(.*)$", re.MULTILINE)


def promise_in(goal: str) -> str | None:
    named = [text.strip() for text in _TAG.findall(goal) if len(text.strip().splitlines()) == 1]
    return named[-1] if named else None


def numbered_steps(goal: str) -> list[str]:
    """Those of a list that counts 1, 2, 3, on lines of their own or along one line. Else there are none."""
    prose = _FENCED.sub(lambda block: "x" * len(block[0]), goal)
    for pattern in (_LISTED, _INLINE):
        marks: list[re.Match[str]] = []
        for mark in pattern.finditer(prose):
            if int(mark[2] or mark[3]) == len(marks) + 1 and (not marks or mark[1] == marks[0][1]):
                marks.append(mark)
        if len(marks) > 1:
            end = re.compile(r"\n\s*\n(?=\S)|\Z").search(prose, marks[-1].end())
            spans = [(one.end(), other.start()) for one, other in pairwise(marks)]
            spans.append((marks[-1].end(), end.start() if end else len(goal)))
            return [textwrap.dedent(goal[start:stop]).strip() for start, stop in spans]
    return []


def left_to_do(own: str) -> str | None:
    named = [text.strip() for text in _NEXT.findall(own)]
    return named[-1] if named and named[-1].rstrip(".").casefold() not in ("", "none", "nothing") else None


def own_words(message: str, prompt: str, promise: str) -> str:
    """The message without the prompt, whether that was echoed whole, in part or behind a prefix."""
    prompt = printable(prompt).strip()
    asked = [line.strip() for line in prompt.splitlines() if line.strip()]
    telling = [line for line in asked if promise in line or _NEXT.match(line)]
    sentences = [line for line in telling if not _is_only(promise, line)]
    # A line that is only the promise is an echo if it follows what it follows in the prompt.
    lead_ins = [before for before, line in pairwise(asked) if _is_only(promise, line)]
    kept, previous = [], ""
    for line, following in pairwise([*message.replace(prompt, "").splitlines(), ""]):
        is_echo = promise in line and any(previous.endswith(before) for before in lead_ins)
        if not is_echo and not any(sentence in line for sentence in sentences):
            kept.append(line)
        # An echoed blank line is only the prefix that the next line has too.
        if line.strip() and (promise in line or not following.startswith(line)):
            previous = line.strip()
    return "\n".join(kept).strip()


def promise_pattern(promise: str) -> str:
    """As the last line, or in a tag."""
    word = re.escape(promise)
    return rf"(?:\A|\n)[ \t]*{word}\s*\Z|<promise>\s*{word}\s*</promise>"


def for_the_next_iteration(own: str, promise: str) -> str:
    """Without the lines that steer the loop: said again, they would pass for an echo."""
    return "\n".join(line for line in own.splitlines() if promise not in line and not _NEXT.match(line))


def _is_only(promise: str, line: str) -> bool:
    return _TAG.sub(r"\1", line).strip() == promise
