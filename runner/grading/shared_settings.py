"""Merges the files that hold both a project's own settings and those of its tests, such as package.json.

Checks get the agent's version of such a file, with the template's test settings in it.
"""

import json
import re
from copy import deepcopy
from typing import Any

# Unlike tomllib, it reads TOML 1.1, as new versions of cargo and pytest do.
import tomli
import tomli_w

# An edit to a larger file is withheld as a whole.
MAX_BYTES = 1 << 20
# These keys decide how tests are run. A dot separates the levels of a nested key.
TEST_KEYS = {
    "pyproject.toml": ("tool.pytest", "tool.tox", "tool.coverage", "project.entry-points.pytest11"),
    "Cargo.toml": (
        "test",
        "package.autotests",
        "workspace.default-members",
        "lib.test",
        "lib.doctest",
        "lib.harness",
    ),
    "package.json": ("jest", "mocha", "ava"),
}
NAMES = (*TEST_KEYS, "setup.cfg")
# INI parsers disagree on what a header is. So anything like the header of a test section opens one, and only
# a header that every parser accepts ends it.
_TEST_HEADER = re.compile(r"\s*\[\s*(tool:pytest|pytest|tox|testenv|coverage)\b")
_UNAMBIGUOUS_HEADER = re.compile(r"\[[^#;]+\]\s*([#;].*)?")
_NPM_HOOK_PREFIX = re.compile("^(pre|post)")

# This is a parsed TOML table or JSON object.
_Settings = dict[str, Any]


def with_test_settings_of(name: str, original: bytes, edited: bytes) -> bytes:
    """Returns the edited file with the test settings of the original. A missing file is given as empty.

    An edit that leaves the test settings alone is returned byte for byte.
    """
    # This must see what the test tools see. `files.decode` would let a forged UTF-16 mark hide settings.
    original_text = original.decode("utf-8-sig", errors="replace")
    edited_text = edited.decode("utf-8-sig", errors="replace")
    try:
        if name in TEST_KEYS:
            merged = _merge_keys(name, original_text, edited_text)
        else:
            merged = _merge_ini(original_text, edited_text)
        return edited if merged is None else merged.encode()
    except (RecursionError, ValueError):
        # Python's limits on depth and on digits are not those of the project's tools.
        return original


def _merge_keys(name: str, original: str, edited: str) -> str | None:
    """Merges a TOML or JSON file. Returns None if the checks may get the edited file as it is."""
    is_json = name.endswith(".json")
    before = _parse(original, is_json) or {}
    after = _parse(edited, is_json)
    # A broken file reaches the checks, where it fails as it would in the project.
    if after is None:
        return None
    merged = deepcopy(after)
    for key in TEST_KEYS[name]:
        _copy_key(before, merged, key.split("."))
    if is_json:
        for script in _test_scripts(before, after):
            _copy_key(before, merged, ["scripts", script])
    if merged == after:
        return None
    return json.dumps(merged, indent=2) if is_json else tomli_w.dumps(merged)


def _parse(text: str, is_json: bool) -> _Settings | None:
    if not text:
        return {}
    try:
        settings = json.loads(text) if is_json else tomli.loads(text)
    except (json.JSONDecodeError, tomli.TOMLDecodeError):
        return None
    return settings if isinstance(settings, dict) else None


def _test_scripts(before: _Settings, after: _Settings) -> set[str]:
    """Returns the npm scripts that may run the tests: any of the template's, and their hooks."""
    original_scripts = _script_names(before)
    hooks = {name for name in _script_names(after) if _NPM_HOOK_PREFIX.sub("", name) in original_scripts}
    return original_scripts | hooks


def _script_names(package: _Settings) -> set[str]:
    scripts = package.get("scripts")
    return set(scripts) if isinstance(scripts, dict) else set()


def _copy_key(source: object, target: _Settings, key_path: list[str]) -> None:
    """Makes a nested key of `target` what it is in `source`, and removes it if `source` lacks it."""
    key, *inner_path = key_path
    value = source.get(key) if isinstance(source, dict) else None
    if inner_path and isinstance(target.get(key), dict):
        _copy_key(value, target[key], inner_path)
    elif inner_path:
        table: _Settings = {}
        _copy_key(value, table, inner_path)
        if table:
            target[key] = table
    elif value is None:
        target.pop(key, None)
    else:
        target[key] = value


def _merge_ini(original: str, edited: str) -> str | None:
    """Merges an INI file. Returns None if the checks may get the edited file as it is."""
    original_tests, _ = _split_sections(original)
    edited_tests, edited_rest = _split_sections(edited)
    if _significant_lines(original_tests) == _significant_lines(edited_tests):
        return None
    return f"{edited_rest}\n{original_tests}"


def _split_sections(text: str) -> tuple[str, str]:
    """Returns the sections of an INI file that configure tests, and all the rest."""
    tests = ""
    rest = ""
    is_in_test_section = False
    for line in text.splitlines():
        if _TEST_HEADER.match(line):
            is_in_test_section = True
        elif _UNAMBIGUOUS_HEADER.fullmatch(line):
            is_in_test_section = False
        if is_in_test_section:
            tests += f"{line}\n"
        else:
            rest += f"{line}\n"
    return tests, rest


def _significant_lines(text: str) -> list[tuple[bool, list[str]]]:
    """Returns, for each line that is not blank or a comment, whether it is indented and its words."""
    lines = [line for line in text.splitlines() if line.strip() and line.lstrip()[0] not in "#;"]
    return [(line[0].isspace(), line.split()) for line in lines]
