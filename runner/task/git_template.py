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
class PinnedCommit:
    """Identifies one commit in a repository on this machine, and reads its files."""

    # This is the URL or path by which the repository was named.
    source: str
    repo: Path
    id: str

    @classmethod
    def find(cls, source: str, ref: str, relative_to: Path) -> Self:
        """Resolves `ref` in the repository at a URL or a path, fetching it if needed."""
        repo, commit = locate(source, ref, relative_to)
        return cls(source if is_url(source) else str(repo), repo, commit)

    def tree(
        self, skip: Callable[[str], bool], *, history: bool = False, supplied: Collection[str] = ()
    ) -> dict[str, Entry]:
        """Returns the commit's files and those of its submodules. `history` adds the .git folder."""
        files = read_tree(checkout(self.repo, self.id, history), skip)
        return self.with_submodules(files, supplied)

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

    def _submodule(self, path: str) -> "PinnedCommit":
        pinned = self._git_output("rev-parse", f"{self.id}:{path}")
        failure = ".gitmodules gives no URL for it."
        for source in self._sources_of(path):
            try:
                return PinnedCommit.find(source, pinned, self.repo)
            except BadInput as error:
                failure = str(error)
        raise BadInput(
            f"the submodule {path} cannot be fetched: {failure} Run `git submodule update --init` in a "
            f"local clone and name that, or put its files in the task's template/{path}/."
        )

    def _sources_of(self, path: str) -> Iterator[str]:
        """Yields each place that may hold a submodule. Local copies come first, as they need no network."""
        if (self.repo / path / ".git").exists():
            yield str(self.repo / path)
        settings = self._gitmodules()
        for key, value in settings.items():
            if not key.endswith(".path") or value != path:
                continue
            section = key.removesuffix(".path")
            name = section.removeprefix("submodule.")
            git_folder = self.repo / self._git_output("rev-parse", "--git-path", f"modules/{name}")
            if git_folder.is_dir():
                yield str(git_folder)
            if url := settings.get(f"{section}.url"):
                yield from self._resolve_url(url)

    def _gitmodules(self) -> dict[str, str]:
        """Returns the settings in the commit's .gitmodules, under keys such as `submodule.NAME.path`."""
        listing = self._git_output("config", "--blob", f"{self.id}:.gitmodules", "--list", "--null")
        settings = {}
        for item in listing.split("\0"):
            key, _, value = item.partition("\n")
            settings[key] = value
        return settings

    def _resolve_url(self, url: str) -> Iterator[str]:
        """Yields what a submodule's URL may stand for. A remote repository may not name a local path."""
        if url.startswith(("./", "../")):
            origin = self._git_output("config", "remote.origin.url")
            parents = [origin, self.source] if origin else [self.source]
            for parent in parents:
                scheme, separator, rest = parent.rpartition("://")
                yield scheme + separator + posixpath.normpath(posixpath.join(rest, url))
        elif _is_remote(url) or not _is_remote(self.source):
            yield url
        else:
            raise BadInput(
                f"a submodule of {self.source} names the path {url} on this machine. "
                "Put its files in the task's template/."
            )

    def _git_output(self, *arguments: str) -> str:
        """Returns what git prints, or an empty string if it fails."""
        with suppress(BadInput):
            return os.fsdecode(git(self.repo, *arguments, user_config=True)).removesuffix("\n")
        return ""


def _is_remote(source: str) -> bool:
    return is_url(source) and not source.startswith("file:")
