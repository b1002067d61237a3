"""Runs `file` checks. They are judged on the host, before any of the submission's code runs."""

import posixpath
from dataclasses import dataclass

from runner.grading.checks.context import CheckRunner, quoted
from runner.grading.links import LinkResolver
from runner.grading.records import CheckOutcome
from runner.grading.rules import Reason
from runner.sandbox.changes import is_edit
from runner.sandbox.manifest import FileInfo, scan_files
from runner.sandbox.protocols import FileSource
from runner.task.checks import FileCheck

_MAX_FILE_MIB = 8
MAX_FILE_BYTES = _MAX_FILE_MIB << 20
# One more byte shows that a file is over the limit.
_BYTES_TO_READ = MAX_FILE_BYTES + 1
_MAX_LINKS_FOLLOWED = 8


@dataclass(frozen=True)
class _ResolvedFile:
    """Describes what lies at a checked path, once its links are followed."""

    # These are the checked path and those that it leads to. The file is unchanged only if all of them are.
    paths: tuple[str, ...] = ()
    # This is None for a folder or a dead link, and may be None if the check does not read the content.
    content: bytes | None = None
    # A link is dead if it leads to nothing at which a check may look.
    is_dead_link: bool = False


class FileRunner(CheckRunner[FileCheck]):
    """Looks at one file: in the Changes if grading is sealed, and otherwise in the grader's sandbox."""

    check_type = FileCheck

    def run(self) -> CheckOutcome:
        if self.context.mode.is_sealed:
            file = self._find_in_changes(self.check.file)
        else:
            file = self._find_in_sandbox(self.check.file)
        return CheckOutcome(problem=self._problem(file))

    def _problem(self, file: _ResolvedFile | None) -> str | None:
        check = self.check
        if check.wants_no_file:
            return "it is still there" if file else None
        if file is None:
            return "there is no such file"
        if file.is_dead_link:
            return "it is a link that leads to no file in the workspace"
        if check.unchanged is not None:
            is_unchanged = all(self._is_unchanged(path) for path in file.paths)
            if is_unchanged != check.unchanged:
                return "it was changed" if check.unchanged else "it was not changed"
        return self._content_problem(file.content) if check.reads_content else None

    def _content_problem(self, content: bytes | None) -> str | None:
        check = self.check
        if content is None:
            return "it is not a regular file"
        if len(content) > MAX_FILE_BYTES:
            return f"it is over {_MAX_FILE_MIB} MiB, too large for a file check"
        text = content.decode(errors="replace").replace("\r\n", "\n")
        if check.contains is not None and check.contains not in text:
            return f"it does not contain {check.contains!r}; it holds {quoted(text)}"
        if check.equals is not None and text.rstrip() != check.equals.rstrip():
            return f"expected {quoted(check.equals)}, found {quoted(text)}"
        if check.matches is None:
            return None
        problem = f"it holds {quoted(text)}, which does not match {check.matches}"
        return self.context.mismatch(check.matches, text, problem)

    def _find_in_changes(self, path: str) -> _ResolvedFile | None:
        """Looks the path up as if all Changes were applied, except those to protected files."""
        task_image = self.task_image
        changes = self.context.submission.changes
        protected = set(self.context.selection.withheld_for(Reason.PROTECTED))
        edited = changes.listing.keys() - protected
        deleted = set(changes.deleted) - protected

        def exists(name: str) -> bool:
            return name in edited or (name in task_image.manifest and name not in deleted)

        workspace = f"{task_image.layout.workdir}/"
        absolute_target = LinkResolver(task_image, changes, protected).resolve(path) or ""
        target = absolute_target.removeprefix(workspace)
        if not absolute_target.startswith(workspace) or not exists(target):
            return _ResolvedFile(is_dead_link=True) if exists(path) else None
        paths = (path, target)
        if not self.check.reads_content:
            return _ResolvedFile(paths)
        if target not in edited:
            return _ResolvedFile(paths, task_image.original(target, _BYTES_TO_READ))
        # The content can be read only for as long as this iterator lives.
        members = changes.members()
        content = next(content for member, content in members if member.name == target)
        return _ResolvedFile(paths, content.read(_BYTES_TO_READ) if content else None)

    def _find_in_sandbox(self, path: str) -> _ResolvedFile | None:
        sandbox = self.context.sandbox
        paths = [posixpath.join(self.task_image.layout.workdir, path)]
        member = sandbox.stat(paths[0])
        while member and member.issym() and len(paths) <= _MAX_LINKS_FOLLOWED:
            paths.append(posixpath.join(posixpath.dirname(paths[-1]), member.linkname))
            member = sandbox.stat(paths[-1])
        if member is None or member.issym():
            return _ResolvedFile(is_dead_link=True) if len(paths) > 1 else None
        return _ResolvedFile(tuple(paths), sandbox.read(paths[-1], _BYTES_TO_READ))

    def _is_unchanged(self, path: str) -> bool:
        """Tells whether a path is as the image has it. A folder is if all that it holds is, caches aside."""
        if not self.context.mode.is_sealed:
            with self.task_image.backend.open_image(self.task_image.id) as image:
                return _nodes_without_times(image, path) == _nodes_without_times(self.context.sandbox, path)
        changes = self.context.submission.changes
        withheld = self.context.selection.withheld
        for changed in (*changes.listing, *changes.deleted):
            is_inside = f"{changed}/".startswith(f"{path}/")
            if is_inside and withheld.get(changed) not in (Reason.PROTECTED, Reason.CACHE):
                return False
        return True


def _nodes_without_times(source: FileSource, path: str) -> dict[str, FileInfo]:
    """Describes the file or the folder at `path`, leaving out caches and modification times."""
    nodes = scan_files(source.download(path)).files
    return {name: node._replace(mtime=0) for name, node in nodes.items() if is_edit(name.partition("/")[2])}
