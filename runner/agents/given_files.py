"""Puts a variant's files into an agent's sandbox, and keeps them out of the agent's work."""

import posixpath
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from runner.errors import Fault
from runner.sandbox.archive import ROOT, Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.model import UploadRefused
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.task.patterns import PathPatterns, literal
from runner.task.tree import Entry, Tree
from runner.text import tail

_SECONDS = 60


class GivenFiles:
    """Writes and removes files in one sandbox, and remembers what it did to the workspace."""

    def __init__(self, task_image: TaskImage, sandbox: Sandbox) -> None:
        self._task_image = task_image
        self._layout = task_image.layout
        self._sandbox = sandbox
        self._home = sandbox.env.get("HOME") or task_image.layout.home
        # The paths are relative to the workspace. None stands for a file that was removed.
        self._in_workspace: dict[str, Entry | None] = {}

    def absolute(self, path: str) -> str:
        """Resolves a path that starts with ~, or that is relative to the workspace."""
        if path == "~" or path.startswith("~/"):
            path = self._home + path[1:]
        return posixpath.normpath(posixpath.join(self._layout.workdir, path))

    def is_in_workspace(self, path: str) -> bool:
        # With a workdir of /, no file is collected as work.
        return self._layout.workdir != "/" and PurePosixPath(path).is_relative_to(self._layout.workdir)

    def make_parents(self, path: str) -> None:
        """Makes the missing folders that should be the agent's. Those that the engine makes are root's."""
        for parent in map(str, reversed(PurePosixPath(path).parents)):
            if self._is_agents(parent) and parent != "/" and not self._sandbox.stat(parent):
                self._sandbox.upload(Upload().folder(parent, self._layout.owner))

    def write(self, folder: str, files: Tree) -> None:
        """Adds files to a folder, which is made if need be."""
        self.make_parents(f"{folder}/_")
        owner = self._layout.owner if self._is_agents(folder) else ROOT
        self._sandbox.upload(Upload().tree(folder, files, owner))
        if self.is_in_workspace(folder):
            for path, entry in files.items():
                self._in_workspace[posixpath.relpath(f"{folder}/{path}", self._layout.workdir)] = entry

    def remove(self, patterns: Sequence[str]) -> None:
        """Removes the workspace's files that match these lines of a .gitignore."""
        wanted = PathPatterns(patterns)
        manifest = self._task_image.manifest
        paths = [path for path, info in manifest.items() if info.kind != "folder" and path in wanted]
        if not paths:
            return
        done = self._sandbox.exec(f"rm -f -- {shlex.join(paths)}", Deadline(_SECONDS))
        if done.code != 0:
            raise Fault("task", f"the repo's instructions cannot be removed: {tail(done.output, 200)}")
        self._in_workspace |= dict.fromkeys(paths)

    def hide_from_git(self) -> None:
        """Keeps the changes out of `git status`, so that an agent neither commits nor reverts them."""
        commands = [
            f"git update-index --skip-worktree -- {shlex.quote(path)} || "
            f"printf '\\n%s\\n' {shlex.quote(literal(path))} >>.git/info/exclude"
            for path in self._in_workspace
        ]
        if commands and ".git" in self._task_image.manifest:
            self._sandbox.exec("\n".join(["mkdir -p .git/info", *commands]), Deadline(_SECONDS))

    def untouched(self) -> set[str]:
        """Returns the paths that the agent has left as it was given them, and that are thus not its work."""
        return {path for path, entry in self._in_workspace.items() if self._is_as_given(path, entry)}

    def restore(self) -> set[str]:
        """Makes the untouched paths as the image has them, for checks that get more than the Changes.

        Returns all of the untouched paths.
        """
        paths = self.untouched()
        originals = [path for path in paths if path in self._task_image.manifest]
        # A sandbox that has been halted cannot pass in any case.
        if (added := paths.difference(originals)) and self._sandbox.is_running:
            self._sandbox.exec(f"rm -f -- {shlex.join(added)}", Deadline(_SECONDS))
        if originals:
            upload = Upload()
            with self._task_image.backend.open_image(self._task_image.id) as image:
                for path in map(self.absolute, originals):
                    for member, content in image.download(path):
                        upload.member(path, member, content, (member.uid, member.gid), member.mtime)
            with suppress(UploadRefused):
                self._sandbox.upload(upload)
        return paths

    def _is_agents(self, path: str) -> bool:
        return self.is_in_workspace(path) or PurePosixPath(path).is_relative_to(self._home)

    def _is_as_given(self, relative: str, entry: Entry | None) -> bool:
        path = self.absolute(relative)
        if entry is not None and entry.kind == "file":
            return self._sandbox.read(path, entry.size + 1) == entry.read()
        if entry is not None:
            return self._sandbox.stat(path) is not None
        # A file counts as deleted if the agent has deleted its folder.
        folder = self._sandbox.stat(posixpath.dirname(path))
        return bool(folder and folder.isdir()) and self._sandbox.stat(path) is None
