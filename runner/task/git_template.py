"""Reads a template from a git commit, with the files of its submodules."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from runner.errors import BadInput
from runner.task.git import checkout, git, is_url, locate
from runner.task.tree import Entry, read_tree


@dataclass(frozen=True)
class Commit:
    """A commit, in a repository on this machine. `source` is the URL or path that named the repository."""

    source: str
    repo: Path
    id: str

    @classmethod
    def find(cls, source: str, ref: str, relative_to: Path) -> Self:
        repo, commit = locate(source, ref, relative_to)
        return cls(source if is_url(source) else str(repo), repo, commit)

    def tree(
        self, skip: Callable[[str], bool], *, history: bool = False, supplied: Collection[str] = ()
    ) -> dict[str, Entry]:
        return self.with_submodules(read_tree(checkout(self.repo, self.id, history), skip), supplied)

    def with_submodules(self, tree: dict[str, Entry], supplied: Collection[str] = ()) -> dict[str, Entry]:
        """Fills in a checkout's submodules. Those in `supplied` are not fetched: the task has their files."""
        # Git checks a submodule out as an empty folder, and knows no other empty folders.
        empty = [path for path, entry in tree.items() if entry.kind == "folder"]
        for path in empty:
            if path.partition("/")[0] != ".git" and path not in supplied:
                inner = [name.removeprefix(f"{path}/") for name in supplied if name.startswith(f"{path}/")]
                files = self._submodule(path).tree(lambda _: False, supplied=inner)
                tree |= {f"{path}/{name}": entry for name, entry in files.items()}
        return tree

    def _submodule(self, path: str) -> "Commit":
        pinned = self._ask("rev-parse", f"{self.id}:{path}")
        failure = ".gitmodules gives no URL for it."
        for source in self._sources_of(path):
            try:
                return Commit.find(source, pinned, self.repo)
            except BadInput as error:
                failure = str(error)
        raise BadInput(
            f"the submodule {path} cannot be fetched: {failure} Run `git submodule update --init` in a "
            f"local clone and name that, or put its files in the task's template/{path}/."
        )

    def _sources_of(self, path: str) -> Iterator[str]:
        """Copies on this machine come first, since they need no network."""
        if (self.repo / path / ".git").exists():
            yield str(self.repo / path)
        listing = self._ask("config", "--blob", f"{self.id}:.gitmodules", "--list", "--null")
        settings = dict(item.partition("\n")[::2] for item in listing.split("\0"))
        for key, value in settings.items():
            section = key.removesuffix(".path")
            if section == key or value != path:
                continue
            module = self._ask("rev-parse", "--git-path", f"modules/{section.removeprefix('submodule.')}")
            if (self.repo / module).is_dir():
                yield str(self.repo / module)
            if url := settings.get(f"{section}.url"):
                yield from self._addresses(url)

    def _addresses(self, url: str) -> Iterator[str]:
        if url.startswith(("./", "../")):
            for parent in filter(None, (self._ask("config", "remote.origin.url"), self.source)):
                scheme, separator, rest = parent.rpartition("://")
                yield scheme + separator + posixpath.normpath(posixpath.join(rest, url))
        elif _is_remote(url) or not _is_remote(self.source):
            yield url
        else:
            raise BadInput(
                f"a submodule of {self.source} names the path {url} on this machine. "
                "Put its files in the task's template/."
            )

    def _ask(self, *arguments: str) -> str:
        """Returns what git prints, or nothing where it fails."""
        with suppress(BadInput):
            return os.fsdecode(git(self.repo, *arguments, user_config=True)).removesuffix("\n")
        return ""


def _is_remote(source: str) -> bool:
    return is_url(source) and not source.startswith("file:")
