"""Runs `answer` checks, which read the agent's final message on the host."""

from runner.grading.checks.context import MAX_QUOTE_LENGTH, CheckRunner, quoted
from runner.grading.records import CheckOutcome
from runner.task.checks import AnswerCheck
from runner.text import tail


class AnswerRunner(CheckRunner[AnswerCheck]):
    """Matches the agent's final message against the check's regular expression."""

    check_type = AnswerCheck

    def run(self) -> CheckOutcome:
        message = self.context.submission.changes.final_message
        # An agent must not pass by repeating a prompt that the pattern matches.
        own_words = message.replace(self.task.spec.prompt.strip(), "")
        problem = f"the final message does not match; it was {quoted(tail(message, MAX_QUOTE_LENGTH))}"
        return CheckOutcome(problem=self.context.mismatch(self.check.answer, own_words, problem))
