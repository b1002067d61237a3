"""Finds the strictest Policy under which a task's reference solution passes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from runner.grading.hardening.records import Placement, Policy, Reverts
from runner.sandbox.submission import Submission

# This grades a submission under a policy. It returns whether it passed, and what was undone.
Grade = Callable[[Submission, Policy], tuple[bool, Reverts]]
# The reference is graded at most this many times.
MAX_ATTEMPTS = 8


def policy_of_reference(
    solve: Callable[[], AbstractContextManager[Submission]], grade: Grade, may_see_processes: bool
) -> Policy | None:
    """Returns None if the reference fails even as Harbor would grade it. It then shows nothing."""
    with ExitStack() as stack:
        submission = stack.enter_context(solve())
        has_processes = bool(submission.live and submission.live.has_processes)
        passed, reverts = grade(submission, Policy())
        if passed:
            return Policy()
        is_used_up = has_processes

        def passes(policy: Policy) -> bool:
            nonlocal submission, is_used_up
            # A verifier changes the state of a server, and the files of the sandbox that it runs in.
            if is_used_up and (has_processes or policy.placement == "live"):
                stack.close()
                submission = stack.enter_context(solve())
            is_used_up = is_used_up or policy.placement == "live"
            return grade(submission, policy)[0]

        # This is how Harbor grades. The plugin is given up only if it was in use.
        policy = Policy(
            placement="live", allowed=set(reverts.paths), watches_pytest=not reverts.watches_pytest
        )
        if not passes(policy):
            return None
        # Each setting in turn is made as strict as the reference bears.
        placements: list[Placement] = (
            ["apart", "beside"] if has_processes and may_see_processes else ["apart"]
        )
        without_tools = policy.allowed - reverts.dependencies.programs - reverts.dependencies.written
        stricter_values: dict[str, list[object]] = {
            "placement": [*placements],
            "allowed": [set(), without_tools] if without_tools else [set()],
            "watches_pytest": [True],
        }
        for setting, values in stricter_values.items():
            candidates = [policy.model_copy(update={setting: value}) for value in values]
            untried = [candidate for candidate in candidates if candidate not in (policy, Policy())]
            policy = next(filter(passes, untried), policy)
        return policy
