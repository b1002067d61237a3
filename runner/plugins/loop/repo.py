"""The user's repository on its way into a loop, and the patch on its way back."""

import os
import tempfile
from pathlib import Path, PurePosixPath

from runner.errors import BadInput
from runner.plugins.loop.prompts import CATALOG, PATTERNS
from runner.run.patch import ask_git
from runner.task.git import git
from runner.task.model import NOTE_FOLDERS
from runner.task.tree import Entry, Tree, read_tree

# Projects often ignore .claude/, and the loop is told to look there.
_LIBRARY = (str(PurePosixPath(CATALOG).parent), PATTERNS)


def read_repo(repo: Path, out: Path) -> Tree:
    """The files as they are now, committed or not, without those that git ignores."""
    if not repo.is_dir():
        raise BadInput(f"--repo {repo} is not a folder. Name the project to work on.")
    unwanted = {*NOTE_FOLDERS, os.path.relpath(out.resolve() / "loops", repo.resolve())} | _ignored_in(repo)
    tree = read_tree(repo, lambda path: path in unwanted or PurePosixPath(path).name == ".git")
    for path in _LIBRARY:
        if (repo / path).resolve() == repo.resolve() / path:
            tree |= {f"{path}/{name}": entry for name, entry in read_tree(repo / path).items()}
            tree |= {path: Entry(repo / path)} if (repo / path).is_file() else {}
    return tree


def _ignored_in(repo: Path) -> set[str]:
    if not ask_git(repo, "rev-parse", "--git-dir") or ask_git(repo, "check-ignore", "."):
        # No repository of its own, but a .gitignore still says what should stay here.
        with tempfile.TemporaryDirectory() as scratch:
            git(Path(scratch), "init", "--quiet", "--bare", "--template=")
            return _listed_as_ignored(repo, f"--git-dir={scratch}", "--work-tree=.")
    ignored = _listed_as_ignored(repo)
    for line in ask_git(repo, "ls-files", "--stage", "-z").split("\0"):
        path = line.partition("\t")[2]
        if line.startswith("160000") and (repo / path / ".git").exists():
            ignored |= {f"{path}/{inner}" for inner in _ignored_in(repo / path)}
    return ignored


def _listed_as_ignored(repo: Path, *where: str) -> set[str]:
    asking = ("ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z")
    listed = git(repo, *where, *asking, user_config=True)
    return {os.fsdecode(path).rstrip("/") for path in listed.split(b"\0") if path}
