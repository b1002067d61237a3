"""Handles the files that hold both a project's own settings and those of its tests, such as package.json.

Checks get the agent's version of such a file, with the template's test settings in it.
"""

import json
import re
from collections.abc import Callable
from copy import deepcopy
from typing import Any

# Unlike tomllib, it reads TOML 1.1, as new versions of cargo and pytest do.
import tomli
import tomli_w

MAX_BYTES = 1 << 20
RunSettings = dict[str, Any]

# The keys that decide how tests are run, with dots between the levels.
TEST_KEYS = {
    "pyproject.toml": ("tool.pytest", "tool.tox", "tool.coverage", "project.entry-points.pytest11"),
    "Cargo.toml": (
        *("test", "package.autotests", "workspace.default-members"),
        *("lib.test", "lib.doctest", "lib.harness"),
    ),
    "package.json": ("jest", "mocha", "ava"),
}
# Parsers of INI differ on what a header is. Any likeness opens a test section, and only a plain one ends it.
_TEST_SECTION = re.compile(r"\s*\[\s*(tool:pytest|pytest|tox|testenv|coverage)\b")
_PLAIN_SECTION = re.compile(r"\[[^#;]+\]\s*([#;].*)?")
NAMES = (*TEST_KEYS, "setup.cfg")


def with_test_settings_of(name: str, original: bytes, edited: bytes) -> bytes:
    """Returns `edited` itself if it leaves the test settings alone. A missing file is given as empty."""
    ours, theirs = (data.decode("utf-8-sig", errors="replace") for data in (original, edited))
    if name == "setup.cfg":
        (tests, _), (their_tests, rest) = _split_sections(ours), _split_sections(theirs)
        return edited if _ini_lines(tests) == _ini_lines(their_tests) else f"{rest}\n{tests}".encode()
    is_json = name.endswith(".json")
    load: Callable[[str], Any] = json.loads if is_json else tomli.loads
    try:
        before, after = _parsed(load, ours) or {}, _parsed(load, theirs)
        # A file that is broken reaches the checks, where it fails as it would in the project.
        if after is None:
            return edited
        merged = deepcopy(after)
        for key in TEST_KEYS[name]:
            _copy_key(before, merged, key.split("."))
        for script in _test_scripts(before, after) if is_json else ():
            _copy_key(before, merged, ["scripts", script])
        if merged == after:
            return edited
        return (json.dumps(merged, indent=2) if is_json else tomli_w.dumps(merged)).encode()
    except (RecursionError, ValueError):
        # Python's limits on depth and on digits are not those of the project's tools.
        return original


def _parsed(load: Callable[[str], Any], text: str) -> RunSettings | None:
    try:
        settings = load(text) if text else {}
    except (json.JSONDecodeError, tomli.TOMLDecodeError):
        return None
    return settings if isinstance(settings, dict) else None


def _split_sections(text: str) -> tuple[str, str]:
    """Returns the sections of an INI file that configure tests, and all the rest."""
    tests, rest, is_test = "", "", False
    for line in text.splitlines():
        is_test = bool(_TEST_SECTION.match(line)) or (is_test and not _PLAIN_SECTION.fullmatch(line))
        if is_test:
            tests += f"{line}\n"
        else:
            rest += f"{line}\n"
    return tests, rest


def _ini_lines(text: str) -> list[tuple[bool, list[str]]]:
    """Returns each line that counts: whether it goes on with the one above, and its words."""
    lines = (line for line in text.splitlines() if line.strip() and line.lstrip()[0] not in "#;")
    return [(line[0].isspace(), line.split()) for line in lines]


def _test_scripts(before: RunSettings, after: RunSettings) -> set[str]:
    """Any of the template's scripts may be the one that runs the tests, and npm runs its hooks with it."""
    ours, theirs = (
        set(s) if isinstance(s := side.get("scripts"), dict) else set() for side in (before, after)
    )
    return ours | {script for script in theirs if re.sub("^(pre|post)", "", script) in ours}


def _copy_key(source: Any, target: RunSettings, steps: list[str]) -> None:
    """Makes a nested key of `target` what it is in `source`, which may lack it."""
    key, *inner = steps
    value = source.get(key) if isinstance(source, dict) else None
    if inner and isinstance(target.get(key), dict):
        _copy_key(value, target[key], inner)
    elif inner:
        table: RunSettings = {}
        _copy_key(value, table, inner)
        if table:
            target[key] = table
    elif value is None:
        target.pop(key, None)
    else:
        target[key] = value
