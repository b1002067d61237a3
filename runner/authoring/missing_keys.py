"""Suggests the `editable`, `keep` and `protect` lines that a task lacks, for its author to review."""

import json
import re
from collections.abc import Iterator, Mapping

from runner.authoring.commands import command_text, mentions, solve_script_text
from runner.grading.grader import Grader, Verdict
from runner.grading.rules import Reason
from runner.task.model import REFERENCE
from runner.task.patterns import PathPatterns, literal

# A path that is withheld for one of these reasons gets through if this key of task.yaml lists it.
_KEY_FOR_REASON = {
    Reason.PROTECTED: "editable",
    Reason.HARNESS: "editable",
    Reason.SHADOWING: "editable",
    Reason.TEST: "editable",
    Reason.IGNORED: "keep",
    Reason.GENERATED: "keep",
}
_PATH_IN_PROSE = re.compile(r"[\w./-]*\w")
_NEEDS_NO_QUOTES = re.compile(r"[\w./-]+")
_MAX_PATHS_NAMED = 10

# This maps a key of task.yaml to the path patterns that belong under it.
PatternsByKey = dict[str, list[str]]


def withheld_advice(verdict: Verdict) -> str:
    """Names the lines that would let through the edits that were withheld from failed work, if any would."""
    if not verdict.failed_with_withheld_edits:
        return ""
    keys = _keys_that_allow(verdict.withheld)
    if not keys:
        return ""
    advice = (
        f"Some of its edits were withheld. If they are part of the work, add to task.yaml: {_as_yaml(keys)}"
    )
    if Reason.HARNESS in verdict.withheld:
        advice += ". That also lets agents change how the tests run"
    return advice


def keys_for_reference(grader: Grader) -> PatternsByKey:
    """Returns the keys that state which harness files and ignored paths the reference changes."""
    reasons = (Reason.HARNESS, Reason.IGNORED)
    return _keys_that_allow({reason: _reference_edits(grader, reason) for reason in reasons})


def scripts_to_protect(grader: Grader) -> list[str]:
    """Returns patterns for the template's scripts that a check runs, and that an agent could rewrite."""
    task = grader.task
    rules = grader.controls.rules
    commands = "\n".join(command_text(task, check) for check in task.spec.checks)
    reference = task.probes.get(REFERENCE, {})
    reference_script = solve_script_text(reference)
    patterns = []
    for path, entry in task.template.items():
        is_script = entry.kind == "file" and (path.endswith(".sh") or entry.executable)
        if not is_script or not mentions(commands, path):
            continue
        is_part_of_work = path in reference or mentions(reference_script, path) or rules.is_work(path)
        if not is_part_of_work and not rules.reason_to_withhold(path):
            patterns.append(literal(path))
    return patterns


def key_notes(grader: Grader) -> Iterator[str]:
    """Yields what an author should know about the files that agents may and may not change."""
    if unprotected := _reference_edits(grader, Reason.PROTECTED):
        yield (
            f"The reference changes {', '.join(unprotected[:_MAX_PATHS_NAMED])}, so agents may too, "
            "despite `protect`. Take those edits out of the reference if it does not need them."
        )
    for pattern in _unmatched_protect_patterns(grader):
        yield f"`protect` has {pattern!r}, which matches nothing in the workspace. Check its spelling."
    if not grader.mode.guards_harness:
        return
    if scripts := scripts_to_protect(grader):
        yield (
            "A check runs scripts that an agent can rewrite. "
            f"Unless they are part of the work, add to task.yaml: {_as_yaml({'protect': scripts})}"
        )
    if keys := _keys_that_allow(_withheld_paths_in_prompt(grader)):
        yield (
            "The prompt names files whose edits the checks do not get. "
            f"If agents must change them, add to task.yaml: {_as_yaml(keys)}"
        )


def _reference_edits(grader: Grader, reason: Reason) -> list[str]:
    """Returns the paths that would be withheld for this reason, if the reference did not change them."""
    reference = grader.controls.reference
    if reference is None:
        return []
    return [path for path, own_reason in reference.edits.items() if own_reason is reason]


def _unmatched_protect_patterns(grader: Grader) -> Iterator[str]:
    manifest = grader.task_image.manifest
    paths = [f"{path}/" if node.kind == "folder" else path for path, node in manifest.items()]
    for pattern in grader.task.spec.protect:
        if pattern.removeprefix("/") in manifest or pattern.startswith("!"):
            continue
        covered = PathPatterns([pattern])
        if not any(path in covered for path in paths):
            yield pattern


def _withheld_paths_in_prompt(grader: Grader) -> dict[Reason, list[str]]:
    """Returns the files that the prompt seems to ask an agent to edit, although the edits are withheld."""
    prompt = grader.task.spec.prompt
    manifest = grader.task_image.manifest
    withheld: dict[Reason, list[str]] = {}
    for path in dict.fromkeys(_PATH_IN_PROSE.findall(prompt)):
        if ".." in path or path.startswith("/") or not mentions(prompt, path):
            continue
        exists = path in manifest and manifest[path].kind == "file"
        if not exists and "." not in path:
            continue
        reason = grader.controls.rules.reason_to_withhold(path)
        # A prompt that names one of the template's tests usually asks to make it pass.
        is_existing_test = exists and reason is Reason.TEST
        if reason and reason is not Reason.PROTECTED and not is_existing_test:
            withheld.setdefault(reason, []).append(path)
    return withheld


def _keys_that_allow(withheld: Mapping[Reason, list[str]]) -> PatternsByKey:
    keys: PatternsByKey = {}
    for reason, key in _KEY_FOR_REASON.items():
        for path in withheld.get(reason, ()):
            keys.setdefault(key, []).append(literal(path))
    return keys


def _as_yaml(keys: PatternsByKey) -> str:
    """Formats the keys for a message, as in "`editable: [Makefile]` and `keep: [dist]`"."""
    lines = []
    for key, patterns in keys.items():
        values = ", ".join(_as_yaml_value(pattern) for pattern in patterns[:_MAX_PATHS_NAMED])
        lines.append(f"`{key}: [{values}]`")
    return " and ".join(lines)


def _as_yaml_value(pattern: str) -> str:
    pattern = pattern.removeprefix("/")
    return pattern if _NEEDS_NO_QUOTES.fullmatch(pattern) else json.dumps(pattern)
