"""Separates a workspace's build products from its source, by the ignore rules that its image has."""

import posixpath
from collections.abc import Collection

from runner.sandbox.manifest import FileScan
from runner.task.patterns import IGNORE_FILE, IgnoreRules, literal
from runner.task.tree import folders_of

# An image that brings its own repository may list here the files that git tracks although it would ignore
# them. A NUL ends each path.
TRACKED_LIST = ".git/info/airlock-tracked"
CACHES = ("__pycache__", ".pytest_cache")
# Python loads plugins from these in any letter case, and through a link.
_PACKAGE_METADATA = ("*.[Ee][Gg][Gg]-[Ii][Nn][Ff][Oo]", "*.[Dd][Ii][Ss][Tt]-[Ii][Nn][Ff][Oo]")


class IgnoredPaths:
    """Matches the paths that a commit would leave out, and the paths that package installers write."""

    def __init__(self, workspace: FileScan, tracked: Collection[str]) -> None:
        # As in git, ignore rules do not apply to what a checkout holds.
        self._tracked = {*tracked, *folders_of(tracked)}
        self._git_rules = IgnoreRules(workspace.ignore_files)
        self._installer_rules = _installer_rules(workspace)

    def root(self, path: str, is_folder: bool = False) -> str | None:
        """Returns the outermost ignored path that is or holds `path`, or None if it is not ignored."""
        if path.partition("/")[0] == ".git":
            return None
        if path not in self._tracked and (root := self._git_rules.root(path, is_folder)):
            return root
        return self._installer_rules.root(path, is_folder)


def _installer_rules(workspace: FileScan) -> IgnoreRules:
    """Returns rules for caches, package metadata, the image's virtual environments and node_modules."""
    paths = workspace.files
    patterns = [*CACHES, *_PACKAGE_METADATA]
    patterns += [literal(posixpath.dirname(path)) for path in paths if path.endswith("/pyvenv.cfg")]
    if "package.json" in paths or "node_modules" in paths:
        patterns.append("node_modules")
    return IgnoreRules({IGNORE_FILE: "\n".join(patterns)})
