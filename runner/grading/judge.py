"""Asks the model of `judge` checks, and records its answers so that the same work is never judged twice."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from runner.errors import BadInput, Fault
from runner.files import digest
from runner.gateway.gateway import Gateway
from runner.masking import Masker
from runner.results import JudgeUse, ModelUsage, Record, total_usage
from runner.text import one_line, printable

if TYPE_CHECKING:
    from runner.gateway.question import Questioner

FLAG = "--judge-model"
NOT_RECORDED = "the judge has no recorded answer for this work. `airlock regrade` asks it again."
_ATTEMPTS = 2
Verdicts = TypeVar("Verdicts")


class JudgeAnswer(Record):
    """Holds one call to the judge, as a line of a trial's judge.jsonl."""

    model: str
    question: str
    answer: str
    usage: ModelUsage


class Judge:
    """Stands for the judge in one trial, or in all gradings of one command if it has no file."""

    def __init__(
        self, model: str | None, gateway: Gateway | None, file: Path | None = None, mask: Masker | None = None
    ) -> None:
        """Without a gateway, it only repeats the answers in `file`. No question holds what `mask` hides."""
        self.mask = mask or Masker()
        self._model = model
        self._gateway = gateway
        self._file = file
        self._usages: list[ModelUsage] = []
        self._counted: set[str] = set()

    @property
    def use(self) -> JudgeUse | None:
        """This says what the answers so far have cost, whether they are new or recorded."""
        if not (self._model and self._usages):
            return None
        return JudgeUse(model=self._model, usage=total_usage(self._usages))

    def decide(self, question: str, read: Callable[[str], Verdicts]) -> Verdicts:
        """Returns what `read` makes of the answer. It must raise ValueError for one that it cannot read."""
        if not self._model:
            raise BadInput(f"A `judge` check needs a model. Name one with {FLAG}.")
        question = printable(question)
        for answer in self._recorded_answers(question):
            with suppress(ValueError):
                return read(answer)
        for _ in range(_ATTEMPTS):
            answer = self._ask(question)
            try:
                return read(answer)
            except ValueError as error:
                problem = f"{error}: {one_line(answer, 120)!r}"
        raise Fault(
            "provider",
            f"the answer of the judge, {self._model}, cannot be read ({problem}). "
            f"Resume the run, or regrade it with another {FLAG}.",
        )

    def _recorded_answers(self, question: str) -> Iterator[str]:
        recorded = [
            each
            for each in read_answers(self._file)
            if (each.model, each.question) == (self._model, question)
        ]
        # Grading may ask the same again, which must not count twice.
        if digest(question) not in self._counted:
            self._counted.add(digest(question))
            self._usages += [each.usage for each in recorded]
        return (each.answer for each in recorded)

    @cached_property
    def _questioner(self) -> "Questioner":
        # This imports aiohttp, which is slow to load.
        from runner.gateway.question import Questioner

        if not (self._gateway and self._model):
            raise Fault("task", NOT_RECORDED)
        return Questioner(self._gateway, self._model, FLAG)

    def _ask(self, question: str) -> str:
        questioner = self._questioner
        assert self._gateway and self._model
        try:
            text, usage = questioner.ask(question)
        except Fault as fault:
            failure = Fault(fault.category, f"the judge: {fault}", transient=fault.transient)
            # If the smallest call is refused too, no work can be judged, and no more agents should be paid.
            if not fault.transient and (control := questioner.control()[0]) and not control.transient:
                self._gateway.stop_run(failure)
            raise failure from None
        if usage.cost_usd is None and self._gateway.max_cost is not None:
            cause = f"the cost of the judge, {self._model}, is unknown, so the cost limit cannot hold"
            self._gateway.stop_run(BadInput(f"{cause}. Add --price {next(iter(usage.models))}=INPUT,OUTPUT."))
        answer = JudgeAnswer(
            model=self._model,
            question=question,
            answer=printable(self.mask.text(text)),
            usage=ModelUsage.model_validate(usage.model_dump()),
        )
        self._usages.append(answer.usage)
        if self._file:
            with self._file.open("a", encoding="utf-8") as file:
                file.write(answer.model_dump_json() + "\n")
        return answer.answer


# This refuses every question, so that a caller who forgets the judge cannot pass a `judge` check.
NO_JUDGE = Judge(None, None)


def read_answers(file: Path | None) -> Iterator[JudgeAnswer]:
    """Yields the answers that can be read. A crash may have cut one short."""
    for line in file.read_bytes().splitlines() if file and file.exists() else ():
        with suppress(ValueError):
            yield JudgeAnswer.model_validate_json(line)
