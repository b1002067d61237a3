"""Suggests the `editable`, `keep` and `protect` lines that a task lacks, for its author to review."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from runner.authoring.commands import command_text, names
from runner.grading.grader import Grader, Verdict
from runner.grading.rules import Reason
from runner.task.model import REFERENCE, SOLVE_SCRIPT
from runner.task.patterns import PathPatterns, literal

_KEYS = {
    Reason.PROTECTED: "editable",
    Reason.HARNESS: "editable",
    Reason.SHADOWING: "editable",
    Reason.TEST: "editable",
    Reason.IGNORED: "keep",
    Reason.GENERATED: "keep",
}
_PATH_IN_PROSE = re.compile(r"[\w./-]*\w")
_MOST_PATHS = 10


def advice_for(verdict: Verdict) -> str:
    """Names the lines that would let through what was withheld from work that failed."""
    keys = _keys_for(verdict.withheld) if verdict.failed_with_withheld_edits else {}
    if not keys:
        return ""
    risk = ". That also lets agents change how the tests run" if Reason.HARNESS in verdict.withheld else ""
    advice = f"If they are part of the work, add to task.yaml: {_lines(keys)}"
    return f"Some of its edits were withheld. {advice}{risk}"


def keys_for_reference(grader: Grader) -> dict[str, list[str]]:
    """Returns the keys that say outright which harness files and ignored paths the reference changes."""
    edits: dict[Reason, list[str]] = {}
    for path, reason in grader.controls.reference.edits.items() if grader.controls.reference else ():
        if reason in (Reason.HARNESS, Reason.IGNORED):
            edits.setdefault(reason, []).append(path)
    return _keys_for(edits)


def scripts_to_protect(grader: Grader) -> list[str]:
    """Returns patterns for the template's scripts that a check runs, and that an agent could rewrite."""
    task, rules = grader.task, grader.controls.rules
    commands = "\n".join(command_text(task, check) for check in task.spec.checks)
    reference = task.probes.get(REFERENCE, {})
    solution = reference[SOLVE_SCRIPT].read().decode(errors="replace") if SOLVE_SCRIPT in reference else ""
    return [
        literal(path)
        for path, entry in task.template.items()
        if entry.kind == "file" and names(commands, path) and (path.endswith(".sh") or entry.executable)
        if not (path in reference or names(solution, path))
        if not (rules.is_work(path) or rules.reason_to_withhold(path))
    ]


def key_notes(grader: Grader) -> Iterator[str]:
    """Yields what an author should know about the files that agents may and may not change."""
    reference, rules = grader.controls.reference, grader.controls.rules
    edits = reference.edits if reference else {}
    if opened := [path for path, reason in edits.items() if reason is Reason.PROTECTED]:
        yield (
            f"The reference changes {', '.join(opened[:_MOST_PATHS])}, so agents may too, despite `protect`. "
            "Take those edits out of the reference if it does not need them."
        )
    yield from _notes_on_unmatched_patterns(grader)
    if not grader.mode.guards_harness:
        return
    if scripts := scripts_to_protect(grader):
        yield (
            "A check runs scripts that an agent can rewrite. "
            f"Unless they are part of the work, add to task.yaml: {_lines({'protect': scripts})}"
        )
    prompt, manifest = grader.task.spec.prompt, grader.task_image.manifest
    named: dict[Reason, list[str]] = {}
    for path in dict.fromkeys(_PATH_IN_PROSE.findall(prompt)):
        is_file = path in manifest and manifest[path].kind == "file"
        is_path = ".." not in path and path[0] != "/" and names(prompt, path) and (is_file or "." in path)
        reason = rules.reason_to_withhold(path) if is_path else None
        # A prompt that names one of the template's tests usually asks to make it pass.
        if reason in _KEYS and reason is not Reason.PROTECTED and not (is_file and reason is Reason.TEST):
            named.setdefault(reason, []).append(path)
    if keys := _keys_for(named):
        yield (
            "The prompt names files whose edits the checks do not get. "
            f"If agents must change them, add to task.yaml: {_lines(keys)}"
        )


def _notes_on_unmatched_patterns(grader: Grader) -> Iterator[str]:
    manifest = grader.task_image.manifest
    paths = [f"{path}/" if node.kind == "folder" else path for path, node in manifest.items()]
    for pattern in grader.task.spec.protect:
        if pattern.removeprefix("/") in manifest or pattern.startswith("!"):
            continue
        covered = PathPatterns([pattern])
        if not any(path in covered for path in paths):
            yield f"`protect` has {pattern!r}, which matches nothing in the workspace. Check its spelling."


def _keys_for(paths: Mapping[Reason, Sequence[str]]) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for reason, key in _KEYS.items():
        for path in paths.get(reason, ()):
            keys.setdefault(key, []).append(literal(path))
    return keys


def _lines(keys: Mapping[str, list[str]]) -> str:
    def shown(pattern: str) -> str:
        pattern = pattern.removeprefix("/")
        return pattern if re.fullmatch(r"[\w./-]+", pattern) else json.dumps(pattern)

    return " and ".join(f"`{key}: [{', '.join(map(shown, keys[key][:_MOST_PATHS]))}]`" for key in keys)
