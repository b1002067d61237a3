"""Brings the parts of hardened grading together for one task."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache, cached_property

from runner.grading.checks import run_checks
from runner.grading.control_cache import ControlCache
from runner.grading.hardening.evidence import is_tampering
from runner.grading.hardening.policy import MAX_ATTEMPTS, policy_of_reference
from runner.grading.hardening.records import Dependencies, Policy, Reverts
from runner.grading.hardening.reverts import PROVIDED, RevertChooser
from runner.grading.hardening.task_text import TaskText
from runner.grading.hardening.trace import trace_verifier
from runner.grading.hardening.undo import paths_that_differ
from runner.grading.hardening.work import WorkPaths
from runner.grading.modes.hardened import Hardened
from runner.grading.rules import WithholdingRules
from runner.grading.selection import Selection
from runner.sandbox.submission import Submission
from runner.text import listed

_DEPENDENCIES = "dependencies"
_POLICY = "policy"


class VerifierGuard:
    """Knows what one task's verifier depends on and what honest work needs. Making one runs containers."""

    def __init__(
        self,
        mode: Hardened,
        rules: WithholdingRules,
        solve: Callable[[float], AbstractContextManager[Submission]] | None,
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

    def select(self, submission: Submission, policy: Policy | None = None) -> Selection:
        """Returns the Selection of a submission, with the changes to undo outside the workspace too."""
        selection = Selection(self._rules, submission.changes)
        if submission.snapshot:
            selection.reverts = self._reverts(
                selection, submission, submission.snapshot, policy or self.policy
            )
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
        written = submission.written_paths or paths_that_differ(backend, self._task_image.id, snapshot)
        reverts = Reverts(
            self.dependencies,
            policy.placement,
            written=sorted(path for path in written if not PROVIDED.match(path)),
            watches_pytest=policy.watches_pytest and self.dependencies.tolerates_plugin,
            allowed=policy.allowed,
        )
        work = WorkPaths(selection, self.dependencies, self._text)
        with ExitStack() as stack:
            open_snapshot = cache(lambda: stack.enter_context(backend.open_image(snapshot)))
            RevertChooser(reverts, selection, work, open_snapshot).choose()
        return reverts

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

    def _find_policy(self, solve: Callable[[float], AbstractContextManager[Submission]] | None) -> Policy:
        spec = self._mode.spec
        # The agent's processes could reach into those of a verifier that is not root.
        may_see_processes = (spec.grader_user or str(self._task_image.layout.uid)) in ("root", "0")
        without_reference = Policy()
        if may_see_processes and self._text.looks_at_processes:
            without_reference = Policy(placement="beside")
        if solve is None:
            return without_reference
        self._task_image.backend.notify(f"Running the reference solution of {self._task_image.task.name}.")
        seconds = MAX_ATTEMPTS * spec.limits.grader_timeout
        policy = policy_of_reference(lambda: solve(seconds), self._grade, may_see_processes)
        if policy and self._is_trace_complete:
            self._cache.write(_POLICY, policy)
        return policy or without_reference

    def _grade(self, submission: Submission, policy: Policy) -> tuple[bool, Reverts]:
        selection = self.select(submission, policy)
        passed = run_checks(selection, submission).passed
        return passed, selection.reverts or Reverts(self.dependencies, policy.placement)
