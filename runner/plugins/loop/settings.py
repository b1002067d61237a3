"""A loop's settings: `Setup.options`, as run.json stores them."""

from typing import Literal

from pydantic import Field

from runner.plugins.loop.phases import Table
from runner.results import Record

CodexMode = Literal["yolo", "full-auto", "sandbox"]
# Codex's own sandbox cannot start in an unprivileged container, so the container is the sandbox in each mode.
CODEX_FLAGS: dict[CodexMode, str] = {
    "yolo": "--dangerously-bypass-approvals-and-sandbox",
    "full-auto": "--sandbox danger-full-access",
    "sandbox": "--sandbox danger-full-access -c web_search=disabled",
}


class LoopSettings(Record):
    max_iterations: int = Field(default=30, ge=1)
    # Null leaves it to the goal.
    promise: str | None = Field(default=None, pattern=r"^\S([^\r\n]*\S)?$")
    council: bool = False
    codex_mode: CodexMode = "full-auto"
    check: str | None = Field(default=None, pattern=r"\S")
    # Iterations in a row that change nothing.
    stall_after: int = Field(default=3, ge=1)
    table: Table = Table()
    # The name of the program behind each of the table's backends. One that has no key is absent.
    programs: dict[str, str] = {}
    # Set by `airlock loop`. A benchmark's loop has none, and starts afresh at each attempt.
    loop_id: str | None = None
