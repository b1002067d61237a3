"""Runs `judge` checks, in which a model decides whether the work meets each criterion of a rubric."""

import tempfile
from pathlib import Path

from runner.grading.checks.context import MAX_TEST_DETAIL_LENGTH, CheckRunner
from runner.grading.checks.judge_question import CriterionVerdict, JudgeQuestion
from runner.grading.records import CheckOutcome
from runner.masking import Masker
from runner.results import CheckResult
from runner.sandbox.diff import write_diff
from runner.task.checks import JudgeCheck
from runner.task.rubric import read_rubric
from runner.text import one_line

# The diff and the final message may have this many characters together. A cut could hide anything.
MAX_WORK_LENGTH = 400_000
_MAX_NAME_LENGTH = 100


class JudgeRunner(CheckRunner[JudgeCheck]):
    """Shows the judge the prompt, the diff and the final message, and gives a result for each criterion."""

    check_type = JudgeCheck

    def run(self) -> CheckOutcome:
        changes, judge = self.context.submission.changes, self.context.judge
        if not changes.edits and not changes.final_message.strip():
            return CheckOutcome(problem="the agent changed nothing and said nothing")
        # A control learns nothing from the judge. `airlock calibrate` has the reference judged.
        if judge is None:
            return CheckOutcome()
        mask = judge.mask | self.task.masker()
        diff, is_whole = self._diff(mask)
        message = mask.text(changes.final_message)
        if not is_whole or len(diff) + len(message) > MAX_WORK_LENGTH:
            return CheckOutcome(problem="the work is too large for the judge to read all of it")
        rubric = read_rubric(self.task.grader[self.check.judge], f"grader/{self.check.judge}")
        question = JudgeQuestion(rubric, self.task.spec.prompt, diff, message)
        return self._outcome(rubric.criteria, judge.decide(mask.text(question.text), question.read_answer))

    def _diff(self, mask: Masker) -> tuple[str, bool]:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "diff")
            is_whole = write_diff(self.task_image, self.context.submission.changes, file, mask)
            return file.read_text(encoding="utf-8"), is_whole

    def _outcome(self, criteria: list[str], verdicts: list[CriterionVerdict]) -> CheckOutcome:
        met_count = sum(verdict.met for verdict in verdicts)
        # Rounding lets 0.67 stand for two of three.
        is_enough = round(met_count / len(verdicts), 2) >= self.check.min_score
        results = []
        for number, (criterion, verdict) in enumerate(zip(criteria, verdicts, strict=True), 1):
            reason = one_line(verdict.reason, MAX_TEST_DETAIL_LENGTH)
            self.context.note(f"{number}. {'met' if verdict.met else 'not met'}: {reason}")
            results.append(
                CheckResult(
                    name=f"{self.check.label} {number}: {one_line(criterion, _MAX_NAME_LENGTH)}",
                    passed=verdict.met or is_enough,
                    met=verdict.met,
                    detail=reason if verdict.met or not is_enough else f"not met, within min_score: {reason}",
                )
            )
        problem = None if is_enough else f"{met_count} of {len(verdicts)} criteria are met"
        return CheckOutcome(problem=problem, criteria=results)
