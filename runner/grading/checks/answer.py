"""The `answer` check, which reads the agent's final message on the host."""

from runner.grading.checks.context import CheckRunner, quoted
from runner.grading.records import CheckOutcome
from runner.task.checks import AnswerCheck
from runner.text import tail


class AnswerRunner(CheckRunner[AnswerCheck]):
    check_type = AnswerCheck

    def run(self) -> CheckOutcome:
        message = self.context.work.changes.final_message
        own_words = message.replace(self.task.spec.prompt.strip(), "")
        problem = f"the final message does not match; it was {quoted(tail(message, 300))}"
        return CheckOutcome(problem=self.context.mismatch(self.check.answer, own_words, problem))
