"""Recognises Terminal-Bench 1's own format, whose settings are in a task.yaml too. Harbor converts it."""

import re
from pathlib import Path

from runner.files import read_text
from runner.task.left_out import UnsupportedTask

_TOP_LEVEL_KEY = re.compile(r"^(\w+)[ \t]*:", re.MULTILINE)
# Early releases had a list of `descriptions` in the place of one `instruction`.
_PROMPT_KEYS = {"instruction", "descriptions"}
_OWN_KEYS = {"parser_name", "author_email", "max_agent_timeout_sec", "max_test_timeout_sec"}


class TerminalBench1Task(UnsupportedTask):
    """The task has to be converted to Harbor's format before Airlock can run it."""

    def __init__(self, folder: Path) -> None:
        fix = "Convert the tasks with `harbor task migrate --input FOLDER --output NEW`, and name NEW."
        super().__init__(folder, "Terminal-Bench 1's own format", fix)


def recognises(folder: Path) -> bool:
    """Returns whether a folder holds a task in this format. One misspelt key of Airlock's is not enough."""
    file = folder / "task.yaml"
    keys = set(_TOP_LEVEL_KEY.findall(read_text(file))) if file.is_file() else set()
    has_own_parts = bool(keys & _OWN_KEYS) or (folder / "run-tests.sh").is_file()
    return bool(keys & _PROMPT_KEYS) and has_own_parts and "checks" not in keys
