"""Runs `reward` checks. Their command is a Harbor verifier, which writes its verdict to /logs/verifier."""

import json
import math

from runner.grading.checks.context import OUTPUT_TAIL_LENGTH, CheckRunner
from runner.grading.hardening.locations import TESTS_FOLDER
from runner.grading.hardening.pytest_watch import PytestWatch
from runner.grading.records import CheckOutcome
from runner.grading.symptoms import failed_line
from runner.sandbox.archive import Upload
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import TaskImage
from runner.task.checks import RewardCheck
from runner.task.tree import Tree
from runner.text import one_line, tail

_REWARD_FOLDER = "/logs/verifier"
_MAX_REWARD_BYTES = 1 << 16
_SECONDS_TO_WATCH_REWARD = 0.5


class _NoReward(Exception):
    """Says that the verifier wrote no reward, or one that is not a number."""


class RewardRunner(CheckRunner[RewardCheck]):
    """Runs a verifier with the paths that Harbor gives it, and passes if it writes a full reward."""

    check_type = RewardCheck

    def run(self) -> CheckOutcome:
        sandbox = self.context.code_sandbox
        reverts = self.context.selection.reverts
        watch = PytestWatch(self.task.grader, reverts.written) if reverts and reverts.watches_pytest else None
        tests = watch.tests() if watch else self.task.grader
        upload = harbor_folders(self.task_image, tests)
        sandbox.upload(watch.add_plugin(upload) if watch else upload)
        result, problem = self.context.run(watch.command(self.check.reward) if watch else self.check.reward)
        if problem:
            return CheckOutcome(problem=problem)
        outcome = read_reward(sandbox)
        if outcome.reward and watch and (forgery := watch.forgery(sandbox)):
            return CheckOutcome(problem=forgery, is_forged=True)
        # A reward file is empty for a moment each time that it is written.
        if outcome.reward != 0 and sandbox.has_processes:
            if self._is_reward_written_again(sandbox):
                return CheckOutcome(problem="a process kept writing the reward", is_forged=True)
            outcome.altered = self._altered_scripts(sandbox, tests)
        if outcome.problem and result.output.strip():
            outcome.problem += f" ({failed_line(result)})\n{tail(result.output, OUTPUT_TAIL_LENGTH)}"
        return outcome

    def _is_reward_written_again(self, sandbox: Sandbox) -> bool:
        """Tells whether a reward appears although the verifier has ended, as a leftover process may cause."""
        sandbox.upload(Upload().emptied_folder(_REWARD_FOLDER, mode=0o777))
        self.task_image.backend.closing.wait(_SECONDS_TO_WATCH_REWARD)
        return any(sandbox.stat(f"{_REWARD_FOLDER}/reward.{kind}") for kind in ("json", "txt"))

    def _altered_scripts(self, sandbox: Sandbox, tests: Tree) -> list[str]:
        """Returns the scripts among the tests that changed while the verifier ran."""
        if self.task.verifier_has_own_image:
            return []
        altered = []
        for member, content in sandbox.download(TESTS_FOLDER):
            path = member.name.partition("/")[2]
            original = tests.get(path)
            if original and original.kind == "file" and path.endswith((".py", ".sh")):
                now = content.read(original.size + 1) if content else None
                if now != original.read():
                    altered.append(f"{TESTS_FOLDER}/{path}")
        return altered


def harbor_folders(task_image: TaskImage, tests: Tree) -> Upload:
    """Returns the verifier's folders with these tests, emptied of anything that the agent left in them."""
    upload = Upload().folder("/logs", mode=0o777).emptied_folder(_REWARD_FOLDER, mode=0o777)
    if not task_image.task.verifier_has_own_image:
        owner = task_image.layout.owner
        upload.emptied_folder(TESTS_FOLDER, owner).tree(TESTS_FOLDER, tests, owner)
    return upload


def read_reward(sandbox: Sandbox) -> CheckOutcome:
    """Returns a pass if the verifier wrote a full reward."""
    try:
        return _outcome_of_reward(sandbox)
    except _NoReward as error:
        return CheckOutcome(problem=str(error), lacks_reward=True)


def _outcome_of_reward(sandbox: Sandbox) -> CheckOutcome:
    """Raises _NoReward if the verifier wrote no valid reward."""
    data = sandbox.read(f"{_REWARD_FOLDER}/reward.json", _MAX_REWARD_BYTES)
    is_json = data is not None
    if not is_json:
        data = sandbox.read(f"{_REWARD_FOLDER}/reward.txt", _MAX_REWARD_BYTES)
    if data is None:
        raise _NoReward(f"the grader wrote neither {_REWARD_FOLDER}/reward.txt nor reward.json")
    try:
        rewards = json.loads(data) if is_json else {"reward": float(data)}
        # If no reward is named `reward`, all of them count.
        values = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
        is_valid = bool(values) and all(math.isfinite(value) for value in values)
    except (ValueError, TypeError, AttributeError, RecursionError):
        is_valid = False
    if not is_valid:
        raise _NoReward(f"the reward is not a finite number: {one_line(data)!r}")
    problem = None if min(values) >= 1 else f"the reward is {one_line(data)}"
    return CheckOutcome(problem=problem, reward=sum(value / len(values) for value in values))
