"""Reads the files of the user's repository that a loop gets a copy of."""

import os
import tempfile
from pathlib import Path, PurePosixPath

from runner.errors import BadInput
from runner.plugins.loop.prompts import LIBRARY_CATALOG, LIBRARY_GUIDE
from runner.run.patch import git_output_or_empty
from runner.task.git import git
from runner.task.model import NOTE_FOLDERS
from runner.task.tree import Entry, Tree, read_tree

# Projects often ignore .claude/, but the prompt sends the agent to these paths, so they are always copied.
_LIBRARY_PATHS = (str(PurePosixPath(LIBRARY_CATALOG).parent), LIBRARY_GUIDE)
_SUBMODULE_MODE = "160000"


def read_repo(repo: Path, loops_folder: Path) -> Tree:
    """Returns the files as they are now, committed or not.

    It leaves out what git ignores, an agent's notes, and `loops_folder`, where Airlock stores its loops.
    """
    if not repo.is_dir():
        raise BadInput(f"--repo {repo} is not a folder. Name the project to work on.")
    excluded = {*NOTE_FOLDERS, os.path.relpath(loops_folder, repo.resolve()), *_ignored_paths(repo)}
    tree = read_tree(repo, lambda path: path in excluded or PurePosixPath(path).name == ".git")
    for path in _LIBRARY_PATHS:
        tree |= _read_library_path(repo, path)
    return tree


def _read_library_path(repo: Path, path: str) -> Tree:
    source = repo / path
    if source.resolve() != repo.resolve() / path:
        # A link could lead out of the repository.
        return {}
    if source.is_file():
        return {path: Entry(source)}
    return {f"{path}/{name}": entry for name, entry in read_tree(source).items()}


def _ignored_paths(repo: Path) -> set[str]:
    """Returns the untracked paths that git ignores, in the repository and in its submodules."""
    is_in_repository = bool(git_output_or_empty(repo, "rev-parse", "--git-dir"))
    if not is_in_repository or git_output_or_empty(repo, "check-ignore", "."):
        # No repository tracks this folder, but its .gitignore files still say what should not be copied.
        with tempfile.TemporaryDirectory() as scratch:
            git(Path(scratch), "init", "--quiet", "--bare", "--template=")
            return _list_ignored(repo, f"--git-dir={scratch}", "--work-tree=.")
    ignored = _list_ignored(repo)
    for line in git_output_or_empty(repo, "ls-files", "--stage", "-z").split("\0"):
        path = line.partition("\t")[2]
        if line.startswith(_SUBMODULE_MODE) and (repo / path / ".git").exists():
            ignored |= {f"{path}/{inner}" for inner in _ignored_paths(repo / path)}
    return ignored


def _list_ignored(repo: Path, *git_options: str) -> set[str]:
    output = git(
        repo,
        *git_options,
        "ls-files",
        "--others",
        "--ignored",
        "--exclude-standard",
        "--directory",
        "-z",
        user_config=True,
    )
    return {os.fsdecode(path).rstrip("/") for path in output.split(b"\0") if path}
