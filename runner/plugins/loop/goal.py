"""Finds the numbered steps and the promise in the text of a goal."""

import re
import textwrap
from itertools import pairwise

PROMISE_TAG = re.compile(r"<promise>([^<]*)</promise>")

_CODE_BLOCK = re.compile(r"^[ \t]*```.*?^[ \t]*```", re.DOTALL | re.MULTILINE)
# A step's marker is written like `Step 1:`, `1.`, `1)` or `(1)`.
_MARKER = r"(?:step[ \t]+(?P<after_word>\d{1,3})[.):]|\(?(?P<bare>\d{1,3})[.)])[ \t]+(?=\S)"
_MARKER_AT_LINE_START = re.compile(
    rf"^(?P<indent>[ \t]*)(?:#+[ \t]*)?{_MARKER}", re.IGNORECASE | re.MULTILINE
)
_MARKER_WITHIN_LINE = re.compile(rf"(?<!\S)(?P<indent>){_MARKER}", re.IGNORECASE)
# The last step ends before the next paragraph that is not indented.
_END_OF_LIST = re.compile(r"\n\s*\n(?=\S)")


def promise_in_goal(goal: str) -> str | None:
    """Returns the text of the goal's last <promise> tag that holds exactly one line."""
    texts = [text.strip() for text in PROMISE_TAG.findall(goal)]
    promises = [text for text in texts if len(text.splitlines()) == 1]
    return promises[-1] if promises else None


def numbered_steps(goal: str) -> list[str]:
    """Returns the items of a list that counts 1, 2, 3, on lines of their own or along one line.

    A goal with fewer than two such items has no steps.
    """
    # A list in a code block is no list of steps. The filler keeps every position in the text as it was.
    prose = _CODE_BLOCK.sub(lambda block: "x" * len(block[0]), goal)
    for pattern in (_MARKER_AT_LINE_START, _MARKER_WITHIN_LINE):
        markers = _consecutive_markers(pattern, prose)
        if len(markers) > 1:
            steps = [goal[marker.end() : following.start()] for marker, following in pairwise(markers)]
            last_start = markers[-1].end()
            end_of_list = _END_OF_LIST.search(prose, last_start)
            last_end = end_of_list.start() if end_of_list else len(goal)
            steps.append(goal[last_start:last_end])
            return [textwrap.dedent(step).strip() for step in steps]
    return []


def _consecutive_markers(pattern: re.Pattern[str], prose: str) -> list[re.Match[str]]:
    """Returns the markers that count up from 1 at one indentation, which leaves out a nested list."""
    markers: list[re.Match[str]] = []
    for marker in pattern.finditer(prose):
        number = int(marker["after_word"] or marker["bare"])
        is_aligned = not markers or marker["indent"] == markers[0]["indent"]
        if number == len(markers) + 1 and is_aligned:
            markers.append(marker)
    return markers
