"""Runs `reward` checks. Their command is a Harbor verifier, which writes its verdict to /logs/verifier."""

import json
import math

from runner.grading.checks.context import OUTPUT_TAIL_LENGTH, CheckRunner
from runner.grading.records import CheckOutcome
from runner.grading.symptoms import failed_line
from runner.sandbox.archive import Upload
from runner.sandbox.protocols import Sandbox
from runner.task.checks import RewardCheck
from runner.text import one_line, tail

_REWARD_FOLDER = "/logs/verifier"
_TESTS_FOLDER = "/tests"
_MAX_REWARD_BYTES = 1 << 16


class _NoReward(Exception):
    """Says that the verifier wrote no reward, or one that is not a number."""


class RewardRunner(CheckRunner[RewardCheck]):
    """Runs a verifier with the paths that Harbor gives it, and passes if it writes a full reward."""

    check_type = RewardCheck

    def run(self) -> CheckOutcome:
        sandbox = self.context.code_sandbox
        sandbox.upload(self._harbor_folders())
        result, problem = self.context.run(self.check.reward)
        if problem:
            return CheckOutcome(problem=problem)
        try:
            outcome = _outcome_of_reward(sandbox)
        except _NoReward as error:
            outcome = CheckOutcome(problem=str(error), lacks_reward=True)
        if outcome.problem and result.output.strip():
            outcome.problem += f" ({failed_line(result)})\n{tail(result.output, OUTPUT_TAIL_LENGTH)}"
        return outcome

    def _harbor_folders(self) -> Upload:
        """Returns the verifier's folders, emptied of anything that the agent left in them."""
        upload = Upload().folder("/logs", mode=0o777).emptied_folder(_REWARD_FOLDER, mode=0o777)
        if not self.task.verifier_has_own_image:
            owner = self.task_image.layout.owner
            upload.emptied_folder(_TESTS_FOLDER, owner).tree(_TESTS_FOLDER, self.task.grader, owner)
        return upload


def _outcome_of_reward(sandbox: Sandbox) -> CheckOutcome:
    """Returns a pass if the verifier wrote a full reward. Raises _NoReward if it wrote no valid one."""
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
