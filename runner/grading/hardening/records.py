"""Defines the values that pass between the parts of hardened grading."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from runner.grading.rules import Reason
from runner.results import Record

# `apart` is a second sandbox that shares only the agent's network. `beside` can also see the agent's
# processes. `live` is the agent's own sandbox.
Placement = Literal["apart", "beside", "live"]


class Dependencies(Record):
    """Describes the files that a verifier's tools use, whatever its tests check. All paths are absolute."""

    # The tools read, ran or looked for these paths. The folders and links on the way to each are included.
    looked_up: set[str] = set()
    # The verifier creates or changes these paths, for example by installing pytest.
    written: set[str] = set()
    # Of all the paths that this record covers, the task's image has these.
    existing: set[str] = set()
    # These are folders in the image, or become folders while the verifier runs.
    folders: set[str] = set()
    # The tools list these folders, and so would find any new file in them.
    listed: set[str] = set()

    # These programs were run. A link to one counts too.
    programs: set[str] = set()
    # Programs are searched for in these folders.
    search_path: list[str] = []
    # A new program at one of these paths would hide one that the image has or that the verifier installs.
    shadowing_paths: set[str] = set()
    # These shared libraries were loaded.
    libraries: set[str] = set()

    # For each folder that Python searches, these are the modules that it found or tried to find.
    modules: dict[str, set[str]] = {}
    # These are the names of the modules that Python found somewhere.
    found_modules: set[str] = set()
    # For each site-packages folder, these are the normalised names of the packages that hold such modules.
    packages: dict[str, set[str]] = {}

    # This is true if the verifier gave no full reward when its tests were replaced by one that fails.
    rejects_failing_tests: bool = False
    # This is true if Airlock's pytest plugin raised no false alarm, and did not break the verifier.
    tolerates_plugin: bool = False


class Policy(Record):
    """Says what honest work on one task needs. The defaults are the strictest choice."""

    placement: Placement = "apart"
    # Changes to these paths reach the verifier although it depends on them.
    allowed: set[str] = set()
    watches_pytest: bool = True
    # With no reference to show what the tests need, they get the files of processes that are left running.
    shares_files: bool = False


@dataclass(frozen=True)
class Sharing:
    """Says which files a verifier shares with the agent's processes, besides their sockets and logs."""

    workdir: str
    # The task's prompt or tests name these paths.
    named_paths: set[str]
    paths: Sequence[str] = ()


@dataclass(frozen=True)
class Releases:
    """Names the versions that an agent installed in one site-packages folder, each as `NAME==VERSION`."""

    folder: str
    # These were undone, wholly or in part.
    wanted: Sequence[str]
    # These are all that the agent added to the folder.
    constraints: Sequence[str]


@dataclass
class Reverts:
    """Says how the verifier's sandbox differs from the agent's, for one submission."""

    dependencies: Dependencies
    placement: Placement
    # The agent wrote or deleted these paths.
    written: Sequence[str] = ()
    watches_pytest: bool = False
    # The Policy lets changes to these paths through.
    allowed: set[str] = field(default_factory=set)
    # Each of these paths, and all that is under it, is put back as the task's image has it.
    paths: dict[str, Reason] = field(default_factory=dict)
    # Of those paths, these get this content instead, which keeps the harmless part of the agent's edit.
    rewritten: dict[str, bytes] = field(default_factory=dict)
    # The published files of these versions take the place of the image's.
    releases: Sequence[Releases] = ()
    sharing: Sharing | None = None
    # This archive holds what the verifier downloaded when it ran without an agent.
    downloads: Path | None = None

    def reported(self) -> dict[Reason, list[str]]:
        """Returns the paths that could explain a failure, with the likeliest first."""
        reported: dict[Reason, list[str]] = {}
        for path in sorted(self.paths, key=lambda path: (path in self.dependencies.written, path)):
            if self.paths[path] not in (Reason.CACHE, Reason.GENERATED):
                reported.setdefault(self.paths[path], []).append(path)
        return reported
