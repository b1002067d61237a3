"""Tells a workspace's build products from its source, by the ignore rules that its image has."""

import posixpath

from runner.sandbox.manifest import Survey
from runner.task.patterns import IGNORE_FILE, IgnoreRules, literal
from runner.task.tree import Tree, folders_of

CACHES = ("__pycache__", ".pytest_cache")
# Python loads plugins from these in any letter case, and through a link.
_METADATA = ("*.[Ee][Gg][Gg]-[Ii][Nn][Ff][Oo]", "*.[Dd][Ii][Ss][Tt]-[Ii][Nn][Ff][Oo]")


class IgnoredPaths:
    """The paths that a commit would leave out, and those that installers write."""

    def __init__(self, survey: Survey, template: Tree) -> None:
        # As in git, ignore rules do not apply to what a checkout holds.
        self._given = template.keys() | folders_of(template)
        self._rules = IgnoreRules(survey.ignore_files)
        lines = [*CACHES, *_METADATA]
        lines += [literal(posixpath.dirname(path)) for path in survey.nodes if path.endswith("/pyvenv.cfg")]
        if survey.nodes.keys() & {"package.json", "node_modules"}:
            lines.append("node_modules")
        self._installed = IgnoreRules({IGNORE_FILE: "\n".join(lines)})

    def root(self, path: str, is_folder: bool = False) -> str | None:
        """Returns the outermost ignored path that is or holds `path`, or None if it is not ignored."""
        if path.partition("/")[0] == ".git":
            return None
        by_rules = None if path in self._given else self._rules.root(path, is_folder)
        return by_rules or self._installed.root(path, is_folder)
