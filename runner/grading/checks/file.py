"""The `file` check. It is judged on the host, before any of the agent's code runs."""

import posixpath
from dataclasses import dataclass

from runner.grading.checks.context import CheckRunner, quoted
from runner.grading.links import Links
from runner.grading.records import CheckOutcome
from runner.grading.rules import Reason
from runner.sandbox.changes import is_edit
from runner.sandbox.manifest import Node, survey
from runner.sandbox.protocols import FileSource
from runner.task.checks import FileCheck

MAX_FILE_BYTES = 8 << 20
_MAX_HOPS = 8


@dataclass(frozen=True)
class Found:
    """What lies at a path, once its links are followed."""

    # The paths that lead to it, which must all be as they were for it to be unchanged.
    paths: tuple[str, ...] = ()
    # None for a folder, and for a link that leads nowhere that a check may look.
    content: bytes | None = None
    is_dead_link: bool = False


class FileRunner(CheckRunner[FileCheck]):
    check_type = FileCheck

    def run(self) -> CheckOutcome:
        find = self._find_in_changes if self.context.mode.is_sealed else self._find_in_container
        return CheckOutcome(problem=self._problem(find(self.check.file)))

    def _problem(self, found: Found | None) -> str | None:
        check = self.check
        if check.wants_no_file:
            return "it is still there" if found else None
        if found is None:
            return "there is no such file"
        if found.is_dead_link:
            return "it is a link that leads to no file in the workspace"
        if check.unchanged is not None and all(map(self._is_unchanged, found.paths)) != check.unchanged:
            return "it was changed" if check.unchanged else "it was not changed"
        if not check.reads_content:
            return None
        if found.content is None:
            return "it is not a regular file"
        if len(found.content) > MAX_FILE_BYTES:
            return f"it is over {MAX_FILE_BYTES >> 20} MiB, too large for a file check"
        text = found.content.decode(errors="replace").replace("\r\n", "\n")
        if check.contains is not None and check.contains not in text:
            return f"it does not contain {check.contains!r}; it holds {quoted(text)}"
        if check.equals is not None and text.rstrip() != check.equals.rstrip():
            return f"expected {quoted(check.equals)}, found {quoted(text)}"
        if check.matches is None:
            return None
        problem = f"it holds {quoted(text)}, which does not match {check.matches}"
        return self.context.mismatch(check.matches, text, problem)

    def _find_in_changes(self, path: str) -> Found | None:
        """Of all that is withheld from code, only protected files are withheld from a file check."""
        task_image, changes = self.task_image, self.context.work.changes
        protected = set(self.context.selection.withheld_for(Reason.PROTECTED))
        edited, deleted = changes.listing.keys() - protected, set(changes.deleted) - protected

        def exists(name: str) -> bool:
            return name in edited or (name in task_image.manifest and name not in deleted)

        inside = task_image.layout.workdir + "/"
        resolved = Links(task_image, changes, protected).resolve(path) or ""
        real = resolved.removeprefix(inside)
        if not resolved.startswith(inside) or not exists(real):
            return Found(is_dead_link=True) if exists(path) else None
        if not self.check.reads_content:
            return Found((path, real))
        if real not in edited:
            return Found((path, real), task_image.original(real, MAX_FILE_BYTES + 1))
        contents = (content for member, content in changes.members() if member.name == real)
        return Found((path, real), content.read(MAX_FILE_BYTES + 1) if (content := next(contents)) else None)

    def _find_in_container(self, path: str) -> Found | None:
        sandbox = self.context.sandbox
        paths = [posixpath.join(self.task_image.layout.workdir, path)]
        member = sandbox.stat(paths[0])
        while member and member.issym() and len(paths) <= _MAX_HOPS:
            paths.append(posixpath.join(posixpath.dirname(paths[-1]), member.linkname))
            member = sandbox.stat(paths[-1])
        if member is None or member.issym():
            return Found(is_dead_link=True) if len(paths) > 1 else None
        return Found(tuple(paths), sandbox.read(paths[-1], MAX_FILE_BYTES + 1))

    def _is_unchanged(self, path: str) -> bool:
        """A folder is unchanged if all that it holds is, caches aside."""
        if not self.context.mode.is_sealed:
            with self.task_image.backend.open_image(self.task_image.id) as pristine:
                return _contents(pristine, path) == _contents(self.context.sandbox, path)
        changes, withheld = self.context.work.changes, self.context.selection.withheld
        return not any(
            f"{name}/".startswith(f"{path}/") and withheld.get(name) not in (Reason.PROTECTED, Reason.CACHE)
            for name in (*changes.listing, *changes.deleted)
        )


def _contents(sandbox: FileSource, path: str) -> dict[str, Node]:
    nodes = survey(sandbox.download(path)).nodes
    return {name: node._replace(mtime=0) for name, node in nodes.items() if is_edit(name.partition("/")[2])}
