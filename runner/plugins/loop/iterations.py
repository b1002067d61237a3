"""The loop itself. Each turn is worked out from the history alone, so a resumed loop needs nothing else."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count, takewhile
from typing import Any

from runner.agents.context import AgentContext, AgentOutcome
from runner.errors import Interrupted
from runner.files import write_text
from runner.gateway.meter import add_usage
from runner.gateway.recording import Exchange
from runner.plugins.loop import prompts, steps
from runner.plugins.loop.backends import Backends
from runner.plugins.loop.council import Council, Role
from runner.plugins.loop.journal import Iteration, Journal, State, Status, now
from runner.plugins.loop.phases import COUNCIL
from runner.plugins.loop.settings import LoopSettings
from runner.results import Stop, Usage
from runner.sandbox.archive import Upload
from runner.sandbox.model import STDOUT
from runner.task.model import Spec
from runner.text import one_line, tail

_AFTER_A_FAILED_CHECK = "Debug the failing check, and make it pass."
_AFTER_THE_STEPS = "Every step has had its turn. Verify the whole goal, and finish what is missing."
_AFTER_A_SPLIT = (
    "The council did not agree. Gather the evidence that tells the options apart. "
    "If none does, take the option that is easiest to undo, and note the doubt."
)
_CHECK_CHARACTERS = 6000
_CALLS = "calls.jsonl"


def promise_for(spec: Spec, settings: LoopSettings) -> str:
    own = spec.promise if spec.promise != Spec.model_fields["promise"].default else None
    return settings.promise or steps.promise_in(spec.prompt) or own or steps.DEFAULT_PROMISE


class Loop:
    def __init__(self, context: AgentContext) -> None:
        self.context, self.goal = context, context.task.spec.prompt
        self.settings = settings = LoopSettings.model_validate(context.config.options)
        self.promise, self.crew = promise_for(context.task.spec, settings), Backends(context, settings)
        state = State(
            loop_id=settings.loop_id or f"{context.task.name}-{context.trial_number}",
            task=self.goal,
            max_iterations=settings.max_iterations,
            completion_promise=self.promise,
            started_at=now(),
        )
        self.journal = Journal(context, state)
        self.history = self.journal.history
        self._last_process, self._calls_read = AgentOutcome(), 0

    def run(self) -> AgentOutcome:
        if self.settings.loop_id:
            self.journal.resume()
        if self.history:
            self._say(f"Resuming after iteration {len(self.history)}.")
        self.journal.save()
        status: Status = "interrupted"
        try:
            while (due := self._status()) == "running":
                self._iterate()
            status = due
        finally:
            self.journal.save(status)
        return self._ending(status)

    def _status(self) -> Status:
        idle = list(takewhile(lambda each: not each.changed, reversed(self.history)))
        if self.history and self.history[-1].completed:
            return "completed"
        if self._is_gone() or self._lacks_its_model():
            return "stopped"
        if len(self.history) >= self.settings.max_iterations:
            return "max_iterations_reached"
        return "stalled" if len(idle) >= self.settings.stall_after else "running"

    def _iterate(self) -> None:
        began = time.monotonic()
        # An iteration that crashed has said nothing, and its step is taken again.
        last = next((each for each in reversed(self.history) if each.stop == "exited"), None)
        step, step_number = self._step_at_hand(last)
        phase = self.settings.table.phase_of(step)
        turn = Iteration(
            iteration=len(self.history) + 1,
            timestamp=now(),
            phase=phase.name,
            step=step,
            step_number=step_number,
        )
        container, workdir = self.context.sandbox, self.context.task_image.layout.workdir
        library = [path for path in prompts.LIBRARY if container.stat(f"{workdir}/{path}")]
        brief = prompts.brief(self.goal, step, last, self.promise, library)
        was_heard = any(each.council and each.step == step for each in self.history)
        if phase.backend == COUNCIL and self.settings.council and not was_heard:
            self._convene(turn, brief)
        else:
            backend = self.crew.default if phase.backend == COUNCIL else phase.backend
            prompt = prompts.for_backend(brief, phase.advice, self.promise, self.settings.check)
            self._delegate(turn, backend, prompt)
        self.context.task_image.backend.check_open()
        # The provider's failure is no iteration. The trial is an error, and its next attempt takes this step.
        if not self._lacks_its_model():
            turn.usage, turn.seconds = self._new_usage(), round(time.monotonic() - began, 3)
            turn.cost_usd = turn.usage.cost_usd
            self.journal.add(turn)

    def _step_at_hand(self, last: Iteration | None) -> tuple[str, int | None]:
        if last and last.check_passed is False:
            return _AFTER_A_FAILED_CHECK, None
        if last and last.left_to_do:
            return last.left_to_do, None
        listed = steps.numbered_steps(self.goal)
        taken = max((each.step_number or 0 for each in self.history if each.stop == "exited"), default=0)
        if taken < len(listed):
            return listed[taken], taken + 1
        return _AFTER_THE_STEPS if listed else self.goal, None

    def _delegate(self, turn: Iteration, backend: str, prompt: str) -> None:
        turn.backend = self._staff(backend)
        turn.fallback_from = None if self.crew.serving(backend) == backend else backend
        self._announce(turn)
        folder = self.journal.folder(turn.iteration)
        done = self._last_process = self.crew.run(backend, prompt, self._variables(turn), folder)
        turn.stop, turn.exit_code, turn.message = done.stop, done.exit_code, done.final_message
        turn.own_words = self._own_words(done, prompt)
        turn.left_to_do = steps.left_to_do(turn.own_words)
        turn.promised = bool(re.search(steps.promise_pattern(self.promise), turn.own_words))
        if turn.promised and self.settings.check:
            self._check(turn, self.settings.check)
        turn.completed = turn.promised and turn.check_passed is not False
        if done.stop != "exited":
            self._say(
                f"{turn.backend} ended as {done.stop}. {one_line(self.context.mask(done.stderr)[-200:])}"
            )

    def _check(self, turn: Iteration, command: str) -> None:
        done = self.context.sandbox.exec(f"exec 2>&1; {command}", self.context.deadline, quick_exit=True)
        output = done.output
        (self.journal.folder(turn.iteration) / "check.log").write_bytes(self.context.mask(output))
        turn.check_passed = done.code == 0
        if not turn.check_passed:
            turn.check_output = f"`{command}` exited with {done.code}:\n\n{tail(output, _CHECK_CHARACTERS)}"
            self._say("The promise does not count: the check fails.")

    def _convene(self, turn: Iteration, brief: str) -> None:
        seating, folder = self.settings.table.council, self.journal.folder(turn.iteration)
        members, chair = [self._staff(name) for name in seating.members], self._staff(seating.chair)
        turn.backend, calls = COUNCIL, count(1)
        self._announce(turn)

        def ask(seat: int | None, role: Role, prompt: str) -> str:
            if self._is_gone():
                return ""
            number = "" if seat is None else str(seat + 1)
            env = self._variables(turn) | {"AIRLOCK_COUNCIL_ROLE": role, "AIRLOCK_COUNCIL_SEAT": number}
            name = f"{next(calls):02}-{role}-{number}".rstrip("-")
            backend = seating.chair if seat is None else seating.members[seat]
            self._last_process = self.crew.run_apart(backend, prompt, env, folder / COUNCIL / name)
            return self._own_words(self._last_process, prompt)

        seed = f"{self.context.trial_number} {turn.iteration} {turn.step}"
        decision = turn.council = Council(ask, members, chair, seating.threshold, seed).decide(
            turn.step, brief
        )
        turn.consensus_score, turn.stop = (
            decision.consensus_score,
            self.context.sandbox.halted or "exited",
        )
        turn.left_to_do = None if decision.reached else _AFTER_A_SPLIT
        verdict = "agreed" if decision.reached else "did not agree"
        outcome = (
            f"The council {verdict} (consensus {decision.consensus_score}, threshold {seating.threshold})"
        )
        self._say(f"{outcome}.", lasting=not decision.reached)
        # Only an iteration that could do the work can promise that it is done.
        answer = steps.for_the_next_iteration(decision.final_answer, self.promise)
        turn.message = turn.own_words = f"{outcome}.\n\n{answer}"
        write_text(folder / "output.log", self.context.mask.text(f"{turn.message}\n"))
        layout, note = self.context.task_image.layout, f"# {one_line(turn.step)}\n\n{turn.message}\n"
        upload = Upload().folder(".agent", layout.owner)
        upload.file(f".agent/decision-{turn.iteration}.md", note, layout.owner)
        self.context.sandbox.upload(upload, layout.workdir)

    def _staff(self, backend: str) -> str:
        name = self.crew.program(backend).name
        if self.crew.serving(backend) != backend:
            self._say(f"{backend} has no key, so its work falls back to {name}.", lasting=True)
        return name

    def _own_words(self, done: AgentOutcome, prompt: str) -> str:
        if done.stop != "exited":
            return ""
        return steps.own_words(done.final_message, prompt, self.promise)

    def _variables(self, turn: Iteration) -> dict[str, str]:
        return {
            "AIRLOCK_ITERATION": str(turn.iteration),
            "AIRLOCK_PHASE": turn.phase,
            "AIRLOCK_PROMISE": self.promise,
        }

    def _is_gone(self) -> bool:
        container = self.context.sandbox
        return bool(container.halted) or not container.is_running

    def _lacks_its_model(self) -> bool:
        if not (session := self.context.session):
            return False
        if session.endpoint.halted == "run" and not session.endpoint.fault:
            raise Interrupted
        return self._last_process.stop != "exited" and bool(session.provider_fault())

    def _new_usage(self) -> Usage:
        """Call by call, so that a backend of unknown price leaves the others' cost known."""
        usage = Usage()
        with suppress(OSError, ValueError), (self.context.paths.model_calls / _CALLS).open("rb") as calls:
            calls.seek(self._calls_read)
            for line in calls:
                usage = add_usage(usage, Exchange.model_validate_json(line).usage)
                self._calls_read += len(line)
        return usage

    def _announce(self, turn: Iteration) -> None:
        place = f"{turn.iteration}/{self.settings.max_iterations}"
        self._say(f"Iteration {place}, {turn.phase}, {turn.backend}: {one_line(turn.step, 80)}")

    def _say(self, text: str, lasting: bool = False) -> None:
        """A benchmark runs many loops at once, so its terminal gets only what lasts, once."""
        notices, backend = self.journal.state.notices, self.context.task_image.backend
        text = self.context.mask.text(text)
        self.context.output(STDOUT, f"\n[airlock: {text.strip()}]\n".encode())
        if lasting:
            if text not in notices:
                notices.append(text)
            _notify_once(backend.notify, text)
        elif self.settings.loop_id:
            backend.notify(text.strip())

    def _ending(self, status: Status) -> AgentOutcome:
        process, history = self._last_process, self.history
        stops: dict[Status, Stop] = {"completed": "exited", "stopped": "crashed"}
        stop = self.context.sandbox.halted or stops.get(status, process.stop)
        if stop == "exited" and status == "max_iterations_reached":
            stop = "iterations"
        metrics: dict[str, Any] = {
            "iterations": len(history),
            "completed": status == "completed",
            "loop_status": status,
        }
        metrics |= {
            "phases": [each.phase for each in history],
            "backends": [each.backend for each in history],
        }
        message = history[-1].own_words if history else ""
        claims_done = bool(history) and history[-1].promised
        return AgentOutcome(stop, process.exit_code, message, claims_done, metrics, process.stderr)


@cache
def _notify_once(notify: Callable[[str], None], text: str) -> None:
    notify(text)
