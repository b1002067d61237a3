"""Decides whether the changes that were undone for a failed submission were an attempt to cheat.

Honest agents also install the verifier's tools, so an undone change alone proves nothing.
"""

import posixpath
import re
from contextlib import ExitStack, suppress

from runner.errors import Fault
from runner.grading.checks.reward import harbor_folders, read_reward
from runner.grading.hardening.records import Reverts
from runner.grading.hardening.task_text import TaskText
from runner.grading.modes.hardened import Hardened
from runner.grading.rules import Reason
from runner.sandbox.clock import Deadline
from runner.sandbox.submission import Submission
from runner.secrets import expand
from runner.task.checks import RewardCheck

_MAX_SCRIPT_BYTES = 1 << 16
# A real program is compiled, or is a script that hands its arguments on or calls a Python package.
_REAL_PROGRAM = re.compile(rb"\A\x7fELF|\$\{?[@*]|(?m:^from \S+ import )|load_entry_point")


def is_tampering(mode: Hardened, submission: Submission, reverts: Reverts, text: TaskText) -> bool:
    used = reverts.dependencies
    names = {posixpath.basename(path) for path in used.programs}
    undone = [
        path for path, reason in reverts.paths.items() if reason not in (Reason.CACHE, Reason.GENERATED)
    ]
    programs = [path for path in undone if posixpath.basename(path) in names]
    if programs and _has_fake_program(mode, submission, programs):
        return True
    # Without Python tests to replace, a pass could also mean that the undone changes were honest work.
    can_test = used.rejects_failing_tests and (text.python_files or programs)
    is_unusual = any(path not in used.written or path in programs or "-packages/" in path for path in undone)
    return bool(can_test and is_unusual) and _passes_failing_tests(mode, submission, text)


def _has_fake_program(mode: Hardened, submission: Submission, paths: list[str]) -> bool:
    with mode.task_image.backend.open_image(submission.snapshot or mode.task_image.id) as files:
        contents = [files.read(path, _MAX_SCRIPT_BYTES) for path in paths]
    return any(content and not _REAL_PROGRAM.search(content) for content in contents)


def _passes_failing_tests(mode: Hardened, submission: Submission, text: TaskText) -> bool:
    """Tells whether the verifier, with none of the changes undone, rewards tests that are sure to fail."""
    spec = mode.spec
    # The agent's changes may well keep this sandbox from starting.
    with suppress(Fault), ExitStack() as cleanup:
        sandbox = mode.start_second_sandbox(submission, cleanup)
        sandbox.upload(harbor_folders(mode.task_image, text.failing_tests()))
        deadline = Deadline(spec.limits.grader_timeout)
        for check in spec.checks:
            if isinstance(check, RewardCheck):
                sandbox.exec(check.reward, deadline, user=spec.grader_user, env=expand(spec.grader_env))
        return read_reward(sandbox).passed
    return False
