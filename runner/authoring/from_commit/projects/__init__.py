"""Derives how a commit's project is set up and tested. Each language has a subclass of `Project`."""

from runner.authoring.from_commit.history import CommitParts
from runner.authoring.from_commit.options import Cause, FromCommitOptions, UnsuitableCommit
from runner.authoring.from_commit.projects.base import Project
from runner.authoring.from_commit.projects.others import GoProject, NodeProject, RustProject
from runner.authoring.from_commit.projects.python import PythonProject

_KINDS: list[type[Project]] = [PythonProject, RustProject, GoProject, NodeProject]


def project_of(parts: CommitParts, options: FromCommitOptions) -> Project:
    """Goes by the language of the tests that the commit changes, or else by that of the other tests."""
    for paths in (parts.changed_tests, list(parts.tests)):
        for kind in _KINDS:
            if kind.is_present(parts) and any(path.endswith(kind.suffixes) for path in paths):
                return kind(parts, options)
    if options.run:
        return next((kind for kind in _KINDS[1:] if kind.is_present(parts)), Project)(parts, options)
    raise UnsuitableCommit(
        Cause.NO_COMMAND,
        "it has no tests for pytest, cargo, go or npm (say how they run with --run, and where with --image)",
    )
