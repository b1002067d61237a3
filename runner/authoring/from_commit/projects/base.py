"""Defines what each language must say about a project, and handles a project that the flags describe."""

import shlex
from dataclasses import dataclass, field
from typing import ClassVar

from runner.authoring.from_commit.history import CommitParts
from runner.authoring.from_commit.options import FromCommitOptions
from runner.authoring.from_commit.projects.resolver import Resolver
from runner.files import read_text

# This is one entry of `checks` in task.yaml.
CheckSettings = dict[str, object]


@dataclass
class Environment:
    """Says how a task's image is built. All but the notes go into the task."""

    # These are the Dockerfile and its files. None is the template's, so that commits can share the image.
    context: dict[str, str] = field(default_factory=dict)
    setup: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    # The author is told these.
    notes: list[str] = field(default_factory=list)


class Project:
    """Describes one commit's project. This class serves a language that only --run knows how to test."""

    # The project has one of these files at its top, and its tests have names that end so.
    manifests: ClassVar[tuple[str, ...]] = ()
    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, parts: CommitParts, options: FromCommitOptions) -> None:
        self.parts = parts
        self.options = options

    @classmethod
    def is_present(cls, parts: CommitParts) -> bool:
        return any(name in parts.after for name in cls.manifests)

    def environment(self, resolver: Resolver) -> Environment:
        """Returns the derived environment, with what the flags put in its place or add to it."""
        options = self.options
        is_described = options.run and options.has_own_image
        environment = self.plain_environment() if is_described else self.derived_environment(resolver)
        if options.has_own_image:
            environment.context = {"Dockerfile": read_text(options.dockerfile)} if options.dockerfile else {}
        environment.setup[:0] = options.setup
        return environment

    def checks(self) -> list[CheckSettings]:
        """Returns the checks that run the whole test suite."""
        if self.options.run is None:
            return self.derived_checks()
        return [
            self.command_check(self.options.run)
            | ({"junit": self.options.junit} if self.options.junit else {})
        ]

    def plain_environment(self) -> Environment:
        """Returns what the project needs in an image to which nothing is added."""
        return Environment()

    def derived_environment(self, resolver: Resolver) -> Environment:
        return self.plain_environment()

    def derived_checks(self) -> list[CheckSettings]:
        return []

    def nearest_checks(self) -> list[CheckSettings]:
        """Returns checks that run only the tests nearest to the change, if there is a way to choose those."""
        return []

    def command_check(self, command: str) -> CheckSettings:
        """Returns a check that makes the workspace's tests those of the commit, and then runs the command."""
        steps = ['cp -RPf "$GRADER_DIR"/. .', f"({command})"]
        if deleted_tests := [path for path in self.parts.changed_tests if path not in self.parts.after]:
            steps.insert(0, shlex.join(["rm", "-rf", "--", *deleted_tests]))
        return {"name": "tests", "run": " && ".join(steps)}


def apt_install(packages: str) -> str:
    install = f"DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {packages}"
    return f"apt-get update && {install} && rm -rf /var/lib/apt/lists/*"
