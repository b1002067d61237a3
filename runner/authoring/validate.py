"""Finds the problems of a task that show without running it: missing parts, useless probes and leaks."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name

from runner import regexes
from runner.authoring.leaks import find_leaks
from runner.errors import BadInput, suggest
from runner.extensions import plugins
from runner.task.checks import AnswerCheck, BaseCheck, FileCheck, RunCheck
from runner.task.discovery import FORMATS, load_each
from runner.task.links import link_problems
from runner.task.model import REFERENCE, Task
from runner.task.tree import Tree, tree_digest

# These are the standard probes beside the reference.
ALTERNATIVE = "alternative-correct"
INCOMPLETE = "incomplete-polished"
REGRESSIVE = "regressive"

_STANDARD_PROBES = {
    REFERENCE: "a right solution",
    ALTERNATIVE: "a right solution that differs from `complete`",
    INCOMPLETE: "a plausible solution that falls short",
    REGRESSIVE: "a solution that breaks what worked. If nothing can break, write `regression_checks: []`",
}
_PASSING_PROBES = (REFERENCE, ALTERNATIVE)
# A folder whose name is at least this similar to that of a missing part is taken for a misspelling.
_MISSPELLING_SIMILARITY = 0.8
# This matches a literal path under $GRADER_DIR, but not one that goes on with a wildcard or a variable.
_GRADER_PATH = re.compile(r"\$\{?GRADER_DIR\}?\"?/([\w./-]+)(?![\w./*?$\[{-])")


@dataclass
class Validation:
    """Holds what the validation of one task, or of one preset file, found."""

    name: str
    problems: list[str]
    # Notes do not fail the validation.
    notes: list[str] = field(default_factory=list)
    missing_probes: list[str] = field(default_factory=list)
    # This is None for a preset file, and for a malformed task.
    task: Task | None = None
    # A task is malformed if its files cannot be loaded at all.
    is_malformed: bool = False

    def as_json(self) -> dict[str, object]:
        return {
            "task": self.name,
            "valid": not self.problems,
            "problems": self.problems,
            "notes": self.notes,
            "missing_probes": self.missing_probes,
            "digest": self.task.digest if self.task else None,
        }


def validate_all(
    sources: Sequence[str],
    tags: Sequence[str] = (),
    names: Sequence[str] = (),
    *,
    exclude: Sequence[str] = (),
    skip_unsupported: bool = False,
    notify: Callable[[str], None] = lambda line: None,
) -> list[Validation]:
    """Validates every task of the sources, going on past any that do not load. A source may be a preset.

    `notify` is told which tasks are left out.
    """
    presets = [source for source in sources if is_preset_file(source)]
    validations = [Validation(source, _lint_preset(Path(source))) for source in presets]
    task_sources = [source for source in sources if source not in presets]
    if presets and not task_sources:
        return validations
    tasks, load_errors = load_each(task_sources, names, exclude=exclude, skip_unsupported=skip_unsupported)
    for line in tasks.describe_choice():
        notify(line)
    chosen = [task for task in tasks if not tags or set(tags) & set(task.spec.tags)]
    if not chosen and not load_errors:
        known_tags = {tag for task in tasks for tag in task.spec.tags}
        raise BadInput(f"No task has the tag {' or '.join(tags)}. {suggest(tags[0], known_tags)}")
    for name, message in load_errors.items():
        validations.append(Validation(name, message.splitlines(), is_malformed=True))
    validations += [validate(task) for task in chosen]
    return sorted(validations, key=lambda validation: validation.name)


def validate(task: Task) -> Validation:
    required_probes = [name for name in _STANDARD_PROBES if name != REGRESSIVE or _can_regress(task)]
    missing_probes = [name for name in required_probes if name not in task.probes]
    problems: list[str] = []
    notes = list(task.notices)
    if task.origin == "airlock":
        # A task from a commit is proved by the real fix and the project's own tests.
        for name in missing_probes:
            findings = notes if task.spec.is_from_commit and name != REFERENCE else problems
            findings.append(f"probes/{name}/ is missing. Add {_STANDARD_PROBES[name]}.")
        problems += _misspelt_folders(task)
    else:
        if REFERENCE in missing_probes:
            problems.append("it has no reference solution. Add one.")
        notes.append(f"The {task.origin} format has no place for probes other than the reference.")
    problems += _expected_class_problems(task)
    problems += _useless_probes(task)
    problems += _check_problems(task)
    problems += link_problems(task)
    problems += find_leaks(task)
    if task.preset is not None and task.spec.preset:
        problems += _lint_preset(task.folder / task.spec.preset)
    return Validation(task.name, problems, notes, missing_probes, task)


def expected_class(task: Task, probe_name: str) -> str | None:
    """Returns the outcome class that a probe must get. None means any class except that of a pass."""
    defaults = {REFERENCE: task.pass_class, ALTERNATIVE: task.pass_class, REGRESSIVE: REGRESSIVE}
    return task.spec.probes.get(probe_name) or defaults.get(probe_name)


def is_preset_file(source: str) -> bool:
    """Returns whether a TASK argument names a YAML file that is not the settings of a task."""
    path = Path(source)
    return path.suffix in (".yml", ".yaml") and path.name not in FORMATS and path.is_file()


def _lint_preset(path: Path) -> list[str]:
    problems = []
    for plugin in plugins():
        for import_path in plugin.preset_linters:
            lint = resolve_name(import_path)
            problems += lint(path)
    return problems


def _misspelt_folders(task: Task) -> Iterator[str]:
    absent = [part for part in ("template", "grader", "probes") if not (task.folder / part).exists()]
    folder_names = [path.name for path in task.folder.iterdir() if path.is_dir()]
    for name in folder_names:
        for part in get_close_matches(name.lower(), absent, cutoff=_MISSPELLING_SIMILARITY):
            yield f"{name}/ is not read, and there is no {part}/. Rename it."


def _can_regress(task: Task) -> bool:
    """Returns whether some check might pass on the untouched template, so that an agent could break it."""
    spec = task.spec
    if "regression_checks" in spec.model_fields_set:
        return bool(spec.regression_checks)
    if not any(entry.kind == "file" and entry.size for entry in task.template.values()):
        return False
    return any(check.runs_code or _accepts_template_file(task, check) for check in spec.checks)


def _accepts_template_file(task: Task, check: BaseCheck) -> bool:
    """Returns whether this is a `file` check that passes on a file as the template has it."""
    if not isinstance(check, FileCheck) or check.file not in task.template:
        return False
    if check.wants_no_file or check.unchanged is False:
        return False
    # The check itself reads the file as plain UTF-8.
    text = task.template[check.file].read().decode(errors="replace")
    return (
        (check.equals is None or text.rstrip() == check.equals.rstrip())
        and (check.contains is None or check.contains in text)
        and (check.matches is None or _matches(check.matches, text))
    )


def _matches(pattern: str, text: str) -> bool:
    try:
        return regexes.search(pattern, text) is not None
    except regexes.TooSlow:
        return False


def _expected_class_problems(task: Task) -> Iterator[str]:
    """Checks the outcome classes that the `probes` key of task.yaml expects."""
    classes = {task.pass_class, "partial", "wrong", REGRESSIVE}
    classes |= {check.fail_as for check in task.spec.checks if check.fail_as}
    for name, expected in task.spec.probes.items():
        expects_a_pass = expected == task.pass_class
        must_pass = name in _PASSING_PROBES
        if expected not in classes:
            yield f"no check gives the class '{expected}' that {name} expects. {suggest(expected, classes)}"
        elif name in _STANDARD_PROBES and expects_a_pass != must_pass:
            yield f"the probe {name} cannot be expected to be '{expected}'. Fix the probe instead."


def _useless_probes(task: Task) -> Iterator[str]:
    first_name_by_digest: dict[str, str] = {}
    for name, probe in task.probes.items():
        if not probe:
            yield f"probes/{name}/ is empty. Put files or a solve.sh there."
            continue
        original = first_name_by_digest.setdefault(tree_digest(probe), name)
        if original != name:
            yield f"probes/{name}/ is a copy of probes/{original}/, and so proves nothing. Make them differ."
        elif _holds_all_of(task.template, probe):
            yield f"the template already holds all of probes/{name}/. Make them differ."


def _holds_all_of(template: Tree, probe: Tree) -> bool:
    return all(path in template and template[path].read() == entry.read() for path, entry in probe.items())


def _check_problems(task: Task) -> Iterator[str]:
    for check in task.spec.checks:
        if isinstance(check, AnswerCheck) and _matches(check.answer, ""):
            yield f"the check '{check.label}' passes on an empty message. Tighten its pattern."
        if check.fail_as == task.pass_class:
            yield f"the check '{check.label}' fails as '{check.fail_as}', the class of a pass. Rename it."
        if isinstance(check, RunCheck):
            for path in _missing_grader_paths(task, check.run):
                yield f"the check '{check.label}' needs grader/{path}, which is missing. Add it."


def _missing_grader_paths(task: Task, command: str) -> Iterator[str]:
    for match in _GRADER_PATH.finditer(command):
        path = match[1].rstrip("/")
        exists = path == "." or any(known == path or known.startswith(f"{path}/") for known in task.grader)
        if not exists:
            yield path
