"""Airlock's own task format: read from a folder, and written to one."""

from pathlib import Path

from runner.documents import Document, dump_yaml, read_yaml
from runner.errors import BadInput, suggest
from runner.files import MAX_TEXT_BYTES, read_text
from runner.task.checks import PytestCheck
from runner.task.formats.migrations import migrate
from runner.task.git import PRUNED_MARKER
from runner.task.git_template import Commit
from runner.task.model import NOTE_FOLDERS, Spec, Task
from runner.task.tree import Entry, Tree, folders_of, read_tree, with_runnable_scripts, write_tree

SPEC_FILES = ("task.yaml", "task.yml")
# What a Dockerfile beside task.yaml must never be able to copy into a layer.
_HIDDEN = {*SPEC_FILES, "grader", "probes", "prompt.md", ".git"}
# A build context of its own, for a Dockerfile whose files would clash with the names above.
_CONTEXT = "environment"
_MAX_STORED_BYTES = 64 << 20


def recognises(folder: Path) -> bool:
    return any((folder / name).is_file() for name in SPEC_FILES)


def load(folder: Path, *, is_stored: bool = False) -> Task:
    """`is_stored` marks the copy in a run's folder, which `save` wrote in this release or an earlier one."""
    found = [folder / name for name in SPEC_FILES if (folder / name).is_file()]
    if len(found) > 1:
        raise BadInput(f"{folder}: holds both task.yaml and task.yml. Keep one of them.")
    # The copy holds the prompt too, with its escapes, and every alias expanded.
    document = read_yaml(found[0], limit=_MAX_STORED_BYTES if is_stored else MAX_TEXT_BYTES)
    if is_stored:
        migrate(document.data)
    spec = document.parse(Spec)
    probes = sorted(path for path in (folder / "probes").glob("[!._]*") if path.is_dir())
    task = Task(
        name=folder.name,
        folder=folder,
        spec=spec.model_copy(update={"prompt": _prompt(folder, spec, document)}),
        template=_template(folder, spec, document),
        grader=with_runnable_scripts(read_tree(folder / "grader")),
        probes={probe.name: read_tree(probe, modes=True) for probe in probes},
        context=_context(folder),
        preset=_preset(folder, spec),
    )
    _check_references(task, document)
    return task


def save(task: Task, folder: Path) -> None:
    """Writes a task of any format so that `load` gives back one with the same digest."""
    spec = task.spec.model_dump(mode="json", exclude_defaults=True, exclude={"template"})
    if task.spec.template and task.spec.template.history:
        spec["history"] = True
    parts = {"template": task.template, "grader": task.grader, _CONTEXT: task.context}
    if task.preset:
        spec["preset"] = "preset.yml"
        write_tree({spec["preset"]: Entry(task.preset.encode())}, folder)
    write_tree({SPEC_FILES[0]: Entry(dump_yaml(spec).encode())}, folder)
    for name, tree in parts.items():
        if tree:
            write_tree(tree, folder / name)
    for name, tree in task.probes.items():
        write_tree(tree, folder / "probes" / name)


def _prompt(folder: Path, spec: Spec, document: Document) -> str:
    file = folder / "prompt.md"
    if spec.prompt and file.exists():
        raise BadInput(f"{document.place('prompt')}: there is a prompt.md too. Keep one of the two prompts.")
    prompt = read_text(file) if file.exists() else spec.prompt
    if not prompt.strip():
        raise BadInput(f"{document.place('prompt')}: there is no prompt. Add `prompt:`, or write prompt.md.")
    return prompt


def _template(folder: Path, spec: Spec, document: Document) -> Tree:
    own, source = folder / "template", spec.template
    history = spec.history or bool(source and source.history)

    def is_left_out(path: str) -> bool:
        return path in NOTE_FOLDERS or (_is_repo(path) and not (history and path == ".git"))

    try:
        if source and source.git and source.ref:
            files = read_tree(own, is_left_out, modes=True)
            commit = Commit.find(source.git, source.ref, folder)
            return commit.tree(is_left_out, history=history, supplied=folders_of(files)) | files
        if history and not (own / ".git").is_dir():
            raise BadInput("history needs a repository. Write template: {git: URL or path, ref: COMMIT}.")
        if history and not (own / ".git" / PRUNED_MARKER).exists():
            return Commit.find(str(own), "HEAD", folder).tree(is_left_out, history=True)
        layers = [folder / source.base, own] if source and source.base else [own]
        if source and not layers[0].is_dir():
            raise BadInput(f"{layers[0]} is not a folder. Write `base` relative to the task's folder.")
    except BadInput as error:
        raise BadInput(f"{document.place('template' if source else 'history')}: {error}") from None
    trees = (read_tree(layer, is_left_out, modes=True) for layer in layers)
    return {path: entry for tree in trees for path, entry in tree.items()}


def _preset(folder: Path, spec: Spec) -> str | None:
    return (
        read_text(folder / spec.preset) if spec.preset and spec.preset.endswith((".yml", ".yaml")) else None
    )


def _is_repo(path: str) -> bool:
    return path.rpartition("/")[2] == ".git"


def _context(folder: Path) -> Tree:
    if (folder / _CONTEXT / "Dockerfile").is_file():
        return read_tree(folder / _CONTEXT, modes=True)
    if not (folder / "Dockerfile").is_file():
        return {}
    unwanted = _HIDDEN | {f"template/{name}" for name in (*NOTE_FOLDERS, ".git")}
    return read_tree(folder, unwanted.__contains__, modes=True)


def _check_references(task: Task, document: Document) -> None:
    problems = []
    if task.spec.image and task.context:
        problems.append(f"{document.place('image')}: there is a Dockerfile too. Keep one of the two.")
    for index, check in enumerate(task.spec.checks):
        wanted = check.pytest if isinstance(check, PytestCheck) else None
        if wanted and not any(wanted in (".", path) or path.startswith(wanted + "/") for path in task.grader):
            fix = suggest(wanted, task.grader) if task.grader else "Put the tests there."
            fix = "Write the path without grader/." if wanted.startswith("grader/") else fix
            problems.append(f"{document.place('checks', index, 'pytest')}: grader/{wanted} is missing. {fix}")
    for name in task.spec.probes.keys() - task.probes.keys():
        problems.append(
            f"{document.place('probes', name)}: probes/{name}/ is missing. Add it, or drop this key."
        )
    if problems:
        raise BadInput("\n".join(problems))
