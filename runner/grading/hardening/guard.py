"""Brings the parts of hardened grading together for one task."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from runner.grading.checks import run_checks
from runner.grading.control_cache import ControlCache
from runner.grading.hardening.debian_packages import STATUS_FILE, keep_installed_packages
from runner.grading.hardening.downloads import saved_downloads
from runner.grading.hardening.evidence import is_tampering
from runner.grading.hardening.locations import PROVIDED
from runner.grading.hardening.policy import MAX_ATTEMPTS, policy_of_reference
from runner.grading.hardening.records import Dependencies, Policy, Reverts, Sharing
from runner.grading.hardening.releases import changed_releases
from runner.grading.hardening.reverts import RevertChooser
from runner.grading.hardening.sharing import shareable
from runner.grading.hardening.task_text import TaskText
from runner.grading.hardening.trace import trace_verifier
from runner.grading.hardening.undo import paths_that_differ
from runner.grading.hardening.work import WorkPaths
from runner.grading.modes.hardened import Hardened
from runner.grading.rules import WithholdingRules
from runner.grading.selection import Selection
from runner.sandbox.protocols import FileSource
from runner.sandbox.submission import Submission
from runner.text import listed

_DEPENDENCIES = "dependencies"
_POLICY = "policy"
_Solve = Callable[[float], AbstractContextManager[Submission]]


class VerifierGuard:
    """Knows what one task's verifier depends on and what honest work needs. Making one runs containers."""

    def __init__(
        self,
        mode: Hardened,
        rules: WithholdingRules,
        solve: _Solve | None,
    ) -> None:
        """`solve` runs the reference solution, if there is one, in a sandbox that lives that much longer."""
        self._mode = mode
        self._rules = rules
        self._task_image = mode.task_image
        self._cache = ControlCache(mode)
        layout = self._task_image.layout
        self._text = TaskText(self._task_image.task, layout.workdir, layout.home)
        self._is_trace_complete = True
        self.dependencies = self._cache.read(_DEPENDENCIES, Dependencies) or self._trace()
        self.policy = self._cache.read(_POLICY, Policy) or self._find_policy(solve)
        self._downloads = saved_downloads(
            self._task_image, self.dependencies, partial(self._passes_with, solve)
        )

    def select(self, submission: Submission, policy: Policy | None = None) -> Selection:
        """Returns the Selection of a submission, with the changes to undo outside the workspace too."""
        selection = Selection(self._rules, submission.changes)
        if submission.snapshot:
            selection.reverts = self._reverts(
                selection, submission, submission.snapshot, policy or self.policy
            )
            # The reference finds the policy without them, as Harbor would grade it.
            selection.reverts.downloads = None if policy else self._downloads
        return selection

    def select_again(self, submission: Submission, failed: Selection) -> Selection | None:
        """Returns a Selection that gives honest work more of what it may need, or None if there is no more.

        A first run goes without these additions, since they are slow or could disturb work that passes.
        """
        first = failed.reverts
        if first is None or first.placement == "live" or submission.snapshot is None:
            return None
        with self._opened_when_needed(submission.snapshot) as snapshot:
            releases = changed_releases(first, snapshot)
        paths = self._paths_to_share(submission, first)
        if not releases and not paths:
            return None
        selection = copy(failed)
        sharing = first.sharing and replace(first.sharing, paths=paths)
        selection.reverts = replace(first, paths=dict(first.paths), releases=releases, sharing=sharing)
        return selection

    def is_tampering(self, submission: Submission, reverts: Reverts) -> bool:
        return is_tampering(self._mode, submission, reverts, self._text)

    @cached_property
    def concession(self) -> str | None:
        """This says in which way the task's grading is looser than usual, if it is."""
        name = self._task_image.task.name
        if self.policy.placement == "live":
            return (
                f"{name} is graded in the agent's own container, since its reference solution fails in a "
                "second one. A process that an agent leaves running could influence the verifier."
            )
        if self.policy.allowed:
            return (
                f"Agents' changes to {listed(sorted(self.policy.allowed))} reach the verifier of {name} "
                "although it depends on them, since the reference solution fails otherwise."
            )
        if not self.policy.watches_pytest:
            return f"The pytest of {name} runs without Airlock's plugin, since the reference fails with it."
        return None

    def _reverts(
        self, selection: Selection, submission: Submission, snapshot: str, policy: Policy
    ) -> Reverts:
        backend = self._task_image.backend
        written = submission.written_paths or paths_that_differ(backend, self._image_of(submission), snapshot)
        reverts = Reverts(
            self.dependencies,
            policy.placement,
            written=sorted(path for path in written if not PROVIDED.match(path)),
            watches_pytest=policy.watches_pytest and self.dependencies.tolerates_plugin,
            allowed=policy.allowed,
        )
        if policy.shares_files and submission.live and submission.live.has_processes:
            reverts.placement = "beside"
            named_paths = self._text.paths_in_prompt | self._text.paths_in_tests
            reverts.sharing = Sharing(self._task_image.layout.workdir, named_paths)
        work = WorkPaths(selection, self.dependencies, self._text)
        with self._opened_when_needed(snapshot) as open_snapshot:
            RevertChooser(reverts, selection, work, open_snapshot).choose()
            if STATUS_FILE in reverts.paths:
                with backend.open_image(self._task_image.id) as image:
                    keep_installed_packages(reverts, image, open_snapshot())
        return reverts

    @contextmanager
    def _opened_when_needed(self, image: str) -> Iterator[Callable[[], FileSource]]:
        with ExitStack() as stack:
            yield cache(lambda: stack.enter_context(self._task_image.backend.open_image(image)))

    def _image_of(self, submission: Submission) -> str:
        """Returns the image that the agent had, so that a rebuild's differences are not taken for work."""
        image = submission.image
        return image if image and self._task_image.backend.has_image(image) else self._task_image.id

    def _paths_to_share(self, submission: Submission, reverts: Reverts) -> list[str]:
        """Returns the paths that the tests name, through which they may talk to a process of the agent's."""
        live = submission.live
        # In a shared path, a process could put a link to an expected output. Services bring shared volumes.
        if not (live and reverts.sharing) or self._text.has_data_files or self._mode.spec.services:
            return []
        # Any word could be a path in the workspace, so only an absolute one may be missing so far.
        in_workspace = {f"{reverts.sharing.workdir}/{path}" for path in self._task_image.manifest}
        likely = self._text.test_words | in_workspace | live.written_paths()
        return shareable(self._text.paths_in_tests & likely, reverts)

    def _trace(self) -> Dependencies:
        self._task_image.backend.notify(f"Tracing the verifier of {self._task_image.task.name}.")
        trace = trace_verifier(self._task_image, self._text)
        # A download may have failed for a moment.
        if not trace.is_complete:
            trace = trace_verifier(self._task_image, self._text)
        self._is_trace_complete = trace.is_complete
        if trace.is_complete:
            self._cache.write(_DEPENDENCIES, trace.dependencies)
        return trace.dependencies

    def _find_policy(self, solve: _Solve | None) -> Policy:
        spec = self._mode.spec
        # The agent's processes could reach into those of a verifier that is not root.
        may_see_processes = (spec.grader_user or str(self._task_image.layout.uid)) in ("root", "0")
        without_reference = Policy(shares_files=may_see_processes)
        if solve is None:
            return without_reference
        self._task_image.backend.notify(f"Running the reference solution of {self._task_image.task.name}.")
        seconds = MAX_ATTEMPTS * spec.limits.grader_timeout
        policy = policy_of_reference(lambda: solve(seconds), self._grade, may_see_processes)
        if policy and self._is_trace_complete:
            self._cache.write(_POLICY, policy)
        return policy or without_reference

    def _passes_with(self, solve: _Solve | None, downloads: Path) -> bool:
        """Tells whether the reference solution, if there is one, passes with these saved downloads."""
        if solve is None:
            return True
        with solve(0) as submission:
            selection = self.select(submission, self.policy)
            if selection.reverts:
                selection.reverts.downloads = downloads
            return run_checks(selection, submission).passed

    def _grade(self, submission: Submission, policy: Policy) -> tuple[bool, Reverts]:
        selection = self.select(submission, policy)
        passed = run_checks(selection, submission).passed
        return passed, selection.reverts or Reverts(self.dependencies, policy.placement)
