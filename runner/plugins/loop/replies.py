"""Reads a backend's final message for the two kinds of line that control the loop: the promise and `NEXT:`.

The prompt holds both too, and some agents echo their prompt. So a message goes through `without_echo` first.
"""

import re
from itertools import pairwise

from runner.plugins.loop.goal import PROMISE_TAG
from runner.text import printable

_NEXT_LINE = re.compile(r"^[ \t*_#>-]*NEXT[*_]*:[*_]*(.*)$", re.MULTILINE)


def without_echo(message: str, prompt: str, promise: str) -> str:
    """Removes an echo of the prompt. Of a partial or prefixed echo, it removes the control lines."""
    prompt = printable(prompt).strip()
    prompt_lines = [line.strip() for line in prompt.splitlines() if line.strip()]
    # A line that holds one of these is an echo, wherever it stands.
    instructions = [
        line for line in prompt_lines if _is_control_line(line, promise) and not _is_bare(promise, line)
    ]
    # The bare promise may be the agent's own. It is an echo only after the same line as in the prompt.
    lines_before_promise = [before for before, line in pairwise(prompt_lines) if _is_bare(promise, line)]

    kept = []
    previous = ""
    message_lines = message.replace(prompt, "").splitlines()
    for line, following in pairwise([*message_lines, ""]):
        echoes_promise = promise in line and previous.endswith(tuple(lines_before_promise))
        echoes_instruction = any(instruction in line for instruction in instructions)
        if not echoes_promise and not echoes_instruction:
            kept.append(line)
        # An echoed blank line consists only of the prefix, with which the next line starts too.
        is_only_prefix = promise not in line and following.startswith(line)
        if line.strip() and not is_only_prefix:
            previous = line.strip()
    return "\n".join(kept).strip()


def next_step(reply: str) -> str | None:
    """Returns the step that the reply's last `NEXT:` line names, if it names one."""
    steps: list[str] = _NEXT_LINE.findall(reply)
    if not steps:
        return None
    step = steps[-1].strip()
    return None if step.rstrip(".").casefold() in ("", "none", "nothing") else step


def promise_pattern(promise: str) -> str:
    """Returns a regular expression that finds the promise as a message's last line, or in a tag."""
    escaped = re.escape(promise)
    return rf"(?:\A|\n)[ \t]*{escaped}\s*\Z|<promise>\s*{escaped}\s*</promise>"


def makes_promise(reply: str, promise: str) -> bool:
    return bool(re.search(promise_pattern(promise), reply))


def without_control_lines(reply: str, promise: str) -> str:
    """Prepares a reply for the next prompt. If an agent repeated such a line, it would pass for an echo."""
    return "\n".join(line for line in reply.splitlines() if not _is_control_line(line, promise))


def _is_control_line(line: str, promise: str) -> bool:
    return promise in line or bool(_NEXT_LINE.match(line))


def _is_bare(promise: str, line: str) -> bool:
    """Says whether the line is nothing but the promise, with or without its tag."""
    return PROMISE_TAG.sub(r"\1", line).strip() == promise
