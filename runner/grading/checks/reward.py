"""The `reward` check: a Harbor verifier, which writes its verdict to /logs/verifier."""

import json
import math

from runner.grading.checks.context import CheckRunner
from runner.grading.records import CheckOutcome
from runner.sandbox.archive import Upload
from runner.sandbox.protocols import Sandbox
from runner.task.checks import RewardCheck
from runner.text import one_line, tail

FOLDER = "/logs/verifier"
_MAX_BYTES = 1 << 16


class _NoReward(Exception):
    pass


class RewardRunner(CheckRunner[RewardCheck]):
    check_type = RewardCheck

    def run(self) -> CheckOutcome:
        sandbox, owner = self.context.code_sandbox, self.task_image.layout.owner
        upload = Upload().folder("/logs", mode=0o777).emptied_folder(FOLDER, mode=0o777)
        if not self.task.verifier_has_own_image:
            upload.emptied_folder("/tests", owner).tree("/tests", self.task.grader, owner)
        sandbox.upload(upload)
        done, problem = self.context.run(self.check.reward)
        if problem:
            return CheckOutcome(problem=problem)
        try:
            problem, lacks_reward = _shortfall(sandbox), False
        except _NoReward as error:
            problem, lacks_reward = str(error), True
        if problem and done.output.strip():
            problem += f"\n{tail(done.output, 600)}"
        return CheckOutcome(problem=problem, lacks_reward=lacks_reward)


def _shortfall(sandbox: Sandbox) -> str | None:
    """Returns None for a full reward."""
    as_json = sandbox.read(f"{FOLDER}/reward.json", _MAX_BYTES)
    data = as_json if as_json is not None else sandbox.read(f"{FOLDER}/reward.txt", _MAX_BYTES)
    if data is None:
        raise _NoReward(f"the grader wrote neither {FOLDER}/reward.txt nor reward.json")
    try:
        rewards = json.loads(data) if as_json is not None else {"reward": float(data)}
        values = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
        if not values or not all(math.isfinite(value) for value in values):
            raise ValueError
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise _NoReward(f"the reward is not a finite number: {one_line(data)!r}") from None
    return None if min(values) >= 1 else f"the reward is {one_line(data)}"
