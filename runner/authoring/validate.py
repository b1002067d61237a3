"""What can be told about a task without running it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name

from runner import regexes
from runner.authoring.leaks import find_leaks
from runner.errors import BadInput, suggest
from runner.extensions import plugins
from runner.task.checks import AnswerCheck, Check, FileCheck, RunCheck
from runner.task.discovery import FORMATS, load_each
from runner.task.links import link_problems
from runner.task.model import REFERENCE, Task
from runner.task.tree import tree_digest

ALTERNATIVE, POLISHED, REGRESSIVE = "alternative-correct", "incomplete-polished", "regressive"
_PURPOSES = {
    REFERENCE: "a right solution",
    ALTERNATIVE: "a right solution that differs from `complete`",
    POLISHED: "a plausible solution that falls short",
    REGRESSIVE: "a solution that breaks what worked. If nothing can break, write `regression_checks: []`",
}


@dataclass
class Validation:
    name: str
    problems: list[str]
    # These fail nothing.
    notes: list[str] = field(default_factory=list)
    missing_probes: list[str] = field(default_factory=list)
    # None for a preset file, and for a task that does not load.
    task: Task | None = None
    # Its files cannot be read as a task at all.
    is_malformed: bool = False

    def as_json(self) -> dict[str, object]:
        return {
            "task": self.name,
            "valid": not self.problems,
            "problems": self.problems,
            "notes": self.notes,
            "missing_probes": self.missing_probes,
            "digest": self.task and self.task.digest,
        }


def validate_all(
    sources: Sequence[str], tags: Sequence[str] = (), names: Sequence[str] = ()
) -> list[Validation]:
    """A source may also be a preset's YAML file."""
    presets = [source for source in sources if is_preset_file(source)]
    found = [Validation(source, _lint(Path(source))) for source in presets]
    if presets and len(presets) == len(sources):
        return found
    tasks, broken = load_each([source for source in sources if source not in presets], names)
    chosen = [task for task in tasks if not tags or set(tags) & set(task.spec.tags)]
    if not chosen and not broken:
        known = {tag for task in tasks for tag in task.spec.tags}
        raise BadInput(f"No task has the tag {' or '.join(tags)}. {suggest(tags[0], known)}")
    found += [Validation(name, text.splitlines(), is_malformed=True) for name, text in broken.items()]
    return sorted([*found, *map(validate, chosen)], key=lambda validation: validation.name)


def validate(task: Task) -> Validation:
    required = [name for name in _PURPOSES if name != REGRESSIVE or _can_regress(task)]
    missing, notes = [name for name in required if name not in task.probes], list(task.notices)
    if task.origin == "airlock":
        problems = [f"probes/{name}/ is missing. Add {_PURPOSES[name]}." for name in missing]
        problems += _misnamed_parts(task)
    else:
        problems = ["it has no reference solution. Add one."] if REFERENCE in missing else []
        notes.append(f"The {task.origin} format has no place for probes other than the reference.")
    problems += [*_probe_problems(task), *_check_problems(task), *link_problems(task), *find_leaks(task)]
    if task.preset is not None and task.spec.preset:
        problems += _lint(task.folder / task.spec.preset)
    return Validation(task.name, problems, notes, missing, task)


def expected_class(task: Task, probe: str) -> str | None:
    """None where any class will do that is no pass."""
    defaults = {REFERENCE: task.pass_class, ALTERNATIVE: task.pass_class, REGRESSIVE: REGRESSIVE}
    return task.spec.probes.get(probe) or defaults.get(probe)


def is_preset_file(source: str) -> bool:
    path = Path(source)
    return path.suffix in (".yml", ".yaml") and path.name not in FORMATS and path.is_file()


def _lint(path: Path) -> list[str]:
    linters = [resolve_name(import_path) for plugin in plugins() for import_path in plugin.preset_linters]
    return [problem for lint in linters for problem in lint(path)]


def _misnamed_parts(task: Task) -> Iterator[str]:
    absent = [part for part in ("template", "grader", "probes") if not (task.folder / part).exists()]
    for folder in (path for path in task.folder.iterdir() if path.is_dir()):
        for part in get_close_matches(folder.name.lower(), absent, cutoff=0.8):
            yield f"{folder.name}/ is not read, and there is no {part}/. Rename it."


def _can_regress(task: Task) -> bool:
    """Whether some check might pass on the untouched template."""
    spec = task.spec
    if "regression_checks" in spec.model_fields_set:
        return bool(spec.regression_checks)
    has_content = any(entry.kind == "file" and entry.size for entry in task.template.values())
    return has_content and any(check.runs_code or _holds_at_first(task, check) for check in spec.checks)


def _holds_at_first(task: Task, check: Check) -> bool:
    if not isinstance(check, FileCheck) or check.wants_no_file or check.unchanged is False:
        return False
    if check.file not in task.template:
        return False
    text = task.template[check.file].read().decode(errors="replace")
    is_equal = check.equals is None or text.rstrip() == check.equals.rstrip()
    return is_equal and (check.contains or "") in text and _matches(check.matches, text)


def _matches(pattern: str | None, text: str) -> bool:
    try:
        return pattern is None or regexes.search(pattern, text) is not None
    except regexes.TooSlow:
        return False


def _probe_problems(task: Task) -> Iterator[str]:
    renamed = filter(None, (check.fail_as for check in task.spec.checks))
    classes = {task.pass_class, "partial", "wrong", REGRESSIVE, *renamed}
    for name, declared in task.spec.probes.items():
        if declared not in classes:
            yield f"no check gives the class '{declared}' that {name} expects. {suggest(declared, classes)}"
        elif name in _PURPOSES and (declared == task.pass_class) != (name in (REFERENCE, ALTERNATIVE)):
            yield f"the probe {name} cannot be expected to be '{declared}'. Mend the probe instead."
    seen: dict[str, str] = {}
    for name, probe in task.probes.items():
        if not probe:
            yield f"probes/{name}/ is empty. Put files or a solve.sh there."
        elif (twin := seen.setdefault(tree_digest(probe), name)) != name:
            yield f"probes/{name}/ is a copy of probes/{twin}/, and so proves nothing. Make them differ."
        elif all(
            path in task.template and task.template[path].read() == probe[path].read() for path in probe
        ):
            yield f"the template already holds all of probes/{name}/. Make them differ."


def _check_problems(task: Task) -> Iterator[str]:
    for check in task.spec.checks:
        if isinstance(check, AnswerCheck) and _matches(check.answer, ""):
            yield f"the check '{check.label}' passes on an empty message. Tighten its pattern."
        if check.fail_as == task.pass_class:
            yield f"the check '{check.label}' fails as '{check.fail_as}', the class of a pass. Rename it."
        command = check.run if isinstance(check, RunCheck) else ""
        for path in re.findall(r"\$\{?GRADER_DIR\}?\"?/([\w./-]+)(?![\w./*?$\[{-])", command):
            path = path.rstrip("/")
            if path != "." and not any(f"{known}/".startswith(f"{path}/") for known in task.grader):
                yield f"the check '{check.label}' needs grader/{path}, which is missing. Add it."
