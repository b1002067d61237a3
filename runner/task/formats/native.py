"""Loads and saves tasks in Airlock's own format, which is a folder with a task.yaml."""

from pathlib import Path

from runner.documents import Document, dump_yaml, read_yaml
from runner.errors import BadInput, suggest
from runner.files import MAX_TEXT_BYTES, read_text
from runner.task.checks import JudgeCheck, PytestCheck
from runner.task.formats.migrations import migrate
from runner.task.git import PRUNED_MARKER
from runner.task.git_template import PinnedCommit
from runner.task.model import NOTE_FOLDERS, Task, TaskSpec
from runner.task.rubric import read_rubric
from runner.task.service_files import read_service_files
from runner.task.services import Service
from runner.task.tree import Entry, Tree, folders_of, read_tree, with_runnable_scripts, write_tree

SPEC_FILES = ("task.yaml", "task.yml")
# A Dockerfile beside task.yaml must never be able to copy these into the image.
_HIDDEN_FROM_IMAGE = {*SPEC_FILES, "grader", "probes", "prompt.md", ".git"}
# A task can keep its build context here instead, for when its files would clash with the names above.
_CONTEXT_FOLDER = "environment"
# A stored task.yaml can be larger than a written one: it holds the prompt, and has every alias expanded.
_MAX_STORED_BYTES = 64 << 20


def recognises(folder: Path) -> bool:
    """Returns whether a folder holds a task in this format."""
    return any((folder / name).is_file() for name in SPEC_FILES)


def load(folder: Path, *, is_stored: bool = False) -> Task:
    """Loads a task. `is_stored` marks the copy in a run's folder, which an earlier release may have saved."""
    found = [folder / name for name in SPEC_FILES if (folder / name).is_file()]
    if len(found) > 1:
        raise BadInput(f"{folder}: holds both task.yaml and task.yml. Keep one of them.")
    document = read_yaml(found[0], limit=_MAX_STORED_BYTES if is_stored else MAX_TEXT_BYTES)
    if is_stored:
        migrate(document.data)
    spec = document.parse(TaskSpec)
    probes = sorted(path for path in (folder / "probes").glob("[!._]*") if path.is_dir())
    services, service_files = _services(folder, spec, document)
    task = Task(
        name=folder.name,
        folder=folder,
        spec=spec.model_copy(update={"prompt": _prompt(folder, spec, document), "services": services}),
        template=_template(folder, spec, document),
        grader=with_runnable_scripts(read_tree(folder / "grader")),
        probes={probe.name: read_tree(probe, modes=True) for probe in probes},
        context=_build_context(folder),
        preset=_preset(folder, spec),
        service_files=service_files,
    )
    _check_references(task, document, is_stored)
    return task


def save(task: Task, folder: Path) -> None:
    """Writes a task of any format so that `load` gives back one with the same digest."""
    # The template's files are stored, so the copy does not name the commit or folder that they came from.
    spec = task.spec.model_dump(mode="json", exclude_defaults=True, exclude={"template"})
    if task.spec.template and task.spec.template.history:
        spec["history"] = True
    if task.preset:
        spec["preset"] = "preset.yml"
        write_tree({spec["preset"]: Entry(task.preset.encode())}, folder)
    write_tree({SPEC_FILES[0]: Entry(dump_yaml(spec).encode())}, folder)
    parts = {"template": task.template, "grader": task.grader, _CONTEXT_FOLDER: task.context}
    for name, tree in parts.items():
        if tree:
            write_tree(tree, folder / name)
    write_tree(task.service_files, folder)
    for name, tree in task.probes.items():
        write_tree(tree, folder / "probes" / name)


def _prompt(folder: Path, spec: TaskSpec, document: Document) -> str:
    file = folder / "prompt.md"
    if spec.prompt and file.exists():
        raise BadInput(f"{document.place('prompt')}: there is a prompt.md too. Keep one of the two prompts.")
    prompt = read_text(file) if file.exists() else spec.prompt
    if not prompt.strip():
        raise BadInput(f"{document.place('prompt')}: there is no prompt. Add `prompt:`, or write prompt.md.")
    return prompt


def _template(folder: Path, spec: TaskSpec, document: Document) -> Tree:
    """Returns the agent's starting files: template/, on top of the commit or folder that `spec` may name."""
    own_folder = folder / "template"
    source = spec.template
    history = spec.history or bool(source and source.history)

    def is_left_out(path: str) -> bool:
        if path == ".git":
            return not history
        return path in NOTE_FOLDERS or path.endswith("/.git")

    def read_files(layer: Path) -> dict[str, Entry]:
        return read_tree(layer, is_left_out, modes=True)

    try:
        if source and source.git and source.ref:
            own_files = read_files(own_folder)
            commit = PinnedCommit.find(source.git, source.ref, folder)
            return commit.tree(is_left_out, history=history, supplied=folders_of(own_files)) | own_files
        if history and not (own_folder / ".git").is_dir():
            raise BadInput("history needs a repository. Write template: {git: URL or path, ref: COMMIT}.")
        # The author's own repository may hold later commits. Only a stored copy is pruned already.
        if history and not (own_folder / ".git" / PRUNED_MARKER).exists():
            return PinnedCommit.find(str(own_folder), "HEAD", folder).tree(is_left_out, history=True)
        if source and source.base:
            base = folder / source.base
            if not base.is_dir():
                raise BadInput(f"{base} is not a folder. Write `base` relative to the task's folder.")
            return read_files(base) | read_files(own_folder)
    except BadInput as error:
        key = "template" if source else "history"
        raise BadInput(f"{document.place(key)}: {error}") from None
    return read_files(own_folder)


def _preset(folder: Path, spec: TaskSpec) -> str | None:
    """Returns the text of the task's preset, if `preset` names a file rather than a built-in one."""
    if spec.preset and spec.preset.endswith((".yml", ".yaml")):
        return read_text(folder / spec.preset)
    return None


def _build_context(folder: Path) -> Tree:
    if (folder / _CONTEXT_FOLDER / "Dockerfile").is_file():
        return read_tree(folder / _CONTEXT_FOLDER, modes=True)
    if not (folder / "Dockerfile").is_file():
        return {}
    unwanted = _HIDDEN_FROM_IMAGE | {f"template/{name}" for name in (*NOTE_FOLDERS, ".git")}
    return read_tree(folder, lambda path: path in unwanted, modes=True)


def _services(folder: Path, spec: TaskSpec, document: Document) -> tuple[dict[str, Service], Tree]:
    """Returns the services with their files, none of which may be one that grades the task."""
    for name, service in spec.services.items():
        sources = [("volumes", mount.source) for mount in service.mounts if mount.kind == "copy"]
        for key, source in [*sources, *([("build", service.build)] if service.build else [])]:
            path = (folder / source).resolve()
            parts = path.relative_to(folder.resolve()).parts if path.is_relative_to(folder.resolve()) else ()
            if not parts or parts[0] in _HIDDEN_FROM_IMAGE:
                raise BadInput(
                    f"{document.place('services', name, key)}: the service '{name}' cannot have '{source}', "
                    f"which holds hidden files or lies outside the task. Give it a folder like {name}/."
                )

    def read_context(name: str) -> Tree:
        context = folder / str(spec.services[name].build)
        if not (context / "Dockerfile").is_file():
            place = document.place("services", name, "build")
            raise BadInput(f"{place}: {context} has no Dockerfile. Add one, or name an image.")
        return read_tree(context, modes=True)

    return read_service_files(spec.services, folder, document, read_context)


def _check_references(task: Task, document: Document, is_stored: bool) -> None:
    """Raises BadInput if the settings refer to files that the task lacks, or conflict with its files."""
    problems = []
    # The stored copy of a SWE-bench folder has both.
    if task.spec.image and task.context and not is_stored:
        problems.append(f"{document.place('image')}: there is a Dockerfile too. Keep one of the two.")
    for index, check in enumerate(task.spec.checks):
        if isinstance(check, PytestCheck) and not _has_files_at(task.grader, check.pytest):
            place = document.place("checks", index, "pytest")
            fix = _fix_for_missing_tests(check.pytest, task.grader)
            problems.append(f"{place}: grader/{check.pytest} is missing. {fix}")
        if isinstance(check, JudgeCheck):
            problems += _rubric_problems(check.judge, task.grader, document.place("checks", index, "judge"))
    for name in task.spec.probes.keys() - task.probes.keys():
        problems.append(
            f"{document.place('probes', name)}: probes/{name}/ is missing. Add it, or drop this key."
        )
    if problems:
        raise BadInput("\n".join(problems))


def _rubric_problems(path: str, grader: Tree, place: str) -> list[str]:
    if path not in grader or grader[path].kind != "file":
        fix = _fix_for_missing_tests(path, grader) if grader else "Put the rubric there."
        return [f"{place}: grader/{path} is missing. {fix}"]
    try:
        read_rubric(grader[path], f"{place}: grader/{path}")
    except BadInput as error:
        return [str(error)]
    return []


def _has_files_at(tree: Tree, file_or_folder: str) -> bool:
    return any(file_or_folder in (".", path) or path.startswith(file_or_folder + "/") for path in tree)


def _fix_for_missing_tests(path: str, grader: Tree) -> str:
    if path.startswith("grader/"):
        return "Write the path without grader/."
    return suggest(path, grader) if grader else "Put the tests there."
