"""Runs the loop's iterations in one trial.

Each step is worked out from the goal and the history alone, so a resumed loop needs nothing else.
"""

import time
from collections.abc import Callable
from functools import cache
from itertools import count, islice

from runner.agents.context import AgentContext, AgentOutcome
from runner.errors import Interrupted
from runner.files import write_text
from runner.gateway.meter import add_usage
from runner.gateway.recording import read_exchanges
from runner.plugins.loop import prompts, replies
from runner.plugins.loop.backends import LoopBackends
from runner.plugins.loop.checkpoints import CheckpointStore
from runner.plugins.loop.council import Council, CouncilDecision, CouncilRole
from runner.plugins.loop.goal import numbered_steps
from runner.plugins.loop.phases import COUNCIL
from runner.plugins.loop.settings import LoopSettings
from runner.plugins.loop.state import IterationRecord, LoopState, LoopStatus, timestamp_now
from runner.results import Record, Stop, Usage
from runner.sandbox.archive import Upload
from runner.sandbox.model import STDOUT
from runner.text import one_line, tail

_MAX_CHECK_OUTPUT_LENGTH = 6000
_MAX_STEP_LENGTH_SHOWN = 80
_MAX_STDERR_BYTES_SHOWN = 200


class LoopMetrics(Record):
    """Holds the keys that the loop adds to a trial's metrics.json."""

    iterations: int
    completed: bool
    loop_status: LoopStatus
    # These two have an item for each iteration.
    phases: list[str]
    backends: list[str]


class Loop:
    """Takes one step after another towards the task's prompt, which is the goal, until it has to stop."""

    def __init__(self, context: AgentContext, settings: LoopSettings) -> None:
        self._context = context
        self._settings = settings
        self._goal = context.task.spec.prompt
        self._promise = settings.promise_for(context.task.spec)
        self._backends = LoopBackends(context, settings)
        self._sandbox_backend = context.task_image.backend
        state = LoopState(
            loop_id=settings.loop_id or f"{context.task.name}-{context.trial_number}",
            task=self._goal,
            max_iterations=settings.max_iterations,
            completion_promise=self._promise,
            started_at=timestamp_now(),
        )
        self._checkpoints = CheckpointStore(context, state)
        # This is how the latest process of a backend ended.
        self._last_process = AgentOutcome()
        # This many of the trial's model calls have been added to the usage of an iteration.
        self._calls_counted = 0

    @property
    def _history(self) -> list[IterationRecord]:
        return self._checkpoints.history

    def run(self) -> AgentOutcome:
        if self._settings.loop_id:
            self._checkpoints.resume()
        if self._history:
            self._report_progress(f"Resuming after iteration {len(self._history)}.")
        self._checkpoints.save("running")
        try:
            while (status := self._status()) == "running":
                self._run_iteration()
        except BaseException:
            self._checkpoints.save("interrupted")
            raise
        self._checkpoints.save(status)
        return self._outcome(status)

    def _status(self) -> LoopStatus:
        history = self._history
        if history and history[-1].completed:
            return "completed"
        if self._sandbox_has_stopped() or self._provider_has_failed():
            return "stopped"
        if len(history) >= self._settings.max_iterations:
            return "max_iterations_reached"
        recent = history[-self._settings.stall_after :]
        if len(recent) == self._settings.stall_after and not any(record.changed for record in recent):
            return "stalled"
        return "running"

    def _run_iteration(self) -> None:
        started = time.monotonic()
        # An iteration that crashed has said nothing, and its step is taken again.
        finished = [record for record in self._history if record.stop == "exited"]
        step, step_number = self._choose_step(finished)
        phase = self._settings.table.phase_of(step)
        record = IterationRecord(
            iteration=len(self._history) + 1,
            timestamp=timestamp_now(),
            phase=phase.name,
            step=step,
            step_number=step_number,
        )
        previous = finished[-1] if finished else None
        preamble = prompts.preamble(self._goal, step, previous, self._promise, self._library_files())
        if phase.backend == COUNCIL and self._council_may_decide(step):
            self._run_council(record, preamble)
        else:
            backend = self._backends.default if phase.backend == COUNCIL else phase.backend
            prompt = prompts.backend_prompt(preamble, phase.advice, self._promise, self._settings.check)
            self._run_backend(record, backend, prompt)
        self._sandbox_backend.check_open()
        if self._provider_has_failed():
            # This counts as no iteration. The trial is an error, and its next attempt takes the same step.
            return
        record.usage = self._usage_since_last_iteration()
        record.cost_usd = record.usage.cost_usd
        record.seconds = round(time.monotonic() - started, 3)
        self._checkpoints.add(record)

    def _choose_step(self, finished: list[IterationRecord]) -> tuple[str, int | None]:
        """Returns the next step, and its number if it is one of the goal's numbered steps."""
        if finished:
            previous = finished[-1]
            if previous.check_passed is False:
                return prompts.STEP_AFTER_FAILED_CHECK, None
            if previous.left_to_do:
                return previous.left_to_do, None
        steps = numbered_steps(self._goal)
        if not steps:
            return self._goal, None
        steps_taken = max((record.step_number or 0 for record in finished), default=0)
        if steps_taken < len(steps):
            return steps[steps_taken], steps_taken + 1
        return prompts.STEP_AFTER_NUMBERED_STEPS, None

    def _library_files(self) -> list[str]:
        workdir = self._context.task_image.layout.workdir
        return [path for path in prompts.LIBRARY_FILES if self._context.sandbox.stat(f"{workdir}/{path}")]

    def _council_may_decide(self, step: str) -> bool:
        """The council takes a step only once, so that a backend then acts on its decision."""
        was_decided = any(record.council and record.step == step for record in self._history)
        return self._settings.council and not was_decided

    def _run_backend(self, record: IterationRecord, backend: str, prompt: str) -> None:
        """Gives the step to one backend, and fills in the record from its reply."""
        record.backend = self._resolve_program_name(backend)
        record.fallback_from = None if self._backends.is_available(backend) else backend
        self._report_start(record)
        log_folder = self._checkpoints.iteration_paths(record.iteration).folder
        process = self._backends.run(backend, prompt, self._variables(record), log_folder)
        self._last_process = process
        record.stop = process.stop
        record.exit_code = process.exit_code
        record.message = process.final_message
        record.own_words = self._reply_of(process, prompt)
        record.left_to_do = replies.next_step(record.own_words)
        record.promised = replies.makes_promise(record.own_words, self._promise)
        if record.promised and self._settings.check:
            self._run_check(record, self._settings.check)
        record.completed = record.promised and record.check_passed is not False
        if process.stop != "exited":
            stderr = self._context.mask(process.stderr)[-_MAX_STDERR_BYTES_SHOWN:]
            self._report_progress(f"{record.backend} ended as {process.stop}. {one_line(stderr)}")

    def _run_check(self, record: IterationRecord, command: str) -> None:
        context = self._context
        done = context.sandbox.exec(f"exec 2>&1; {command}", context.deadline, quick_exit=True)
        log = self._checkpoints.iteration_paths(record.iteration).folder / "check.log"
        log.write_bytes(context.mask(done.output))
        record.check_passed = done.code == 0
        if not record.check_passed:
            output = tail(done.output, _MAX_CHECK_OUTPUT_LENGTH)
            record.check_output = f"`{command}` exited with {done.code}:\n\n{output}"
            self._report_progress("The promise does not count: the check fails.")

    def _run_council(self, record: IterationRecord, preamble: str) -> None:
        """Gives the step to the council, and fills in the record from its decision."""
        settings = self._settings.table.council
        members = [self._resolve_program_name(backend) for backend in settings.members]
        chair = self._resolve_program_name(settings.chair)
        record.backend = COUNCIL
        self._report_start(record)
        log_folder = self._checkpoints.iteration_paths(record.iteration).folder / COUNCIL
        call_numbers = count(1)

        def ask(member: int | None, role: CouncilRole, prompt: str) -> str:
            if self._sandbox_has_stopped():
                return ""
            env = self._variables(record) | {"AIRLOCK_COUNCIL_ROLE": role, "AIRLOCK_COUNCIL_SEAT": ""}
            log_name = f"{next(call_numbers):02}-{role}"
            if member is None:
                backend = settings.chair
            else:
                backend = settings.members[member]
                env["AIRLOCK_COUNCIL_SEAT"] = str(member + 1)
                log_name += f"-{member + 1}"
            self._last_process = self._backends.run_in_copy(backend, prompt, env, log_folder / log_name)
            return self._reply_of(self._last_process, prompt)

        seed = f"{self._context.trial_number} {record.iteration} {record.step}"
        council = Council(ask, members, chair, settings.threshold, seed)
        self._record_decision(record, council.decide(record.step, preamble))
        self._write_decision(record)

    def _record_decision(self, record: IterationRecord, decision: CouncilDecision) -> None:
        record.council = decision
        record.consensus_score = decision.consensus_score
        record.stop = self._context.sandbox.halted or "exited"
        figures = f"consensus {decision.consensus_score}, threshold {decision.threshold}"
        if decision.reached:
            headline = f"The council agreed ({figures})."
            self._report_progress(headline)
        else:
            headline = f"The council did not agree ({figures})."
            self._report_notice(headline)
            record.left_to_do = prompts.STEP_AFTER_DISAGREEMENT
        # Only an iteration that could do the work can promise that it is done.
        answer = replies.without_control_lines(decision.final_answer, self._promise)
        record.message = f"{headline}\n\n{answer}"
        record.own_words = record.message

    def _write_decision(self, record: IterationRecord) -> None:
        """Writes the council's decision to the iteration's log, and to a note that later iterations read."""
        context = self._context
        log = self._checkpoints.iteration_paths(record.iteration).output_log
        write_text(log, context.mask.text(f"{record.message}\n"))
        layout = context.task_image.layout
        note = f"# {one_line(record.step)}\n\n{record.message}\n"
        upload = Upload().folder(".agent", layout.owner)
        upload.file(f".agent/decision-{record.iteration}.md", note, layout.owner)
        context.sandbox.upload(upload, layout.workdir)

    def _resolve_program_name(self, backend: str) -> str:
        """Returns the name of the program that does a backend's work, and reports any fallback."""
        name = self._backends.program_for(backend).name
        if not self._backends.is_available(backend):
            self._report_notice(f"{backend} has no key, so its work falls back to {name}.")
        return name

    def _reply_of(self, process: AgentOutcome, prompt: str) -> str:
        """Returns what a process said in its own words, or an empty string if it did not exit normally."""
        if process.stop != "exited":
            return ""
        return replies.without_echo(process.final_message, prompt, self._promise)

    def _variables(self, record: IterationRecord) -> dict[str, str]:
        return {
            "AIRLOCK_ITERATION": str(record.iteration),
            "AIRLOCK_PHASE": record.phase,
            "AIRLOCK_PROMISE": self._promise,
        }

    def _sandbox_has_stopped(self) -> bool:
        sandbox = self._context.sandbox
        return bool(sandbox.halted) or not sandbox.is_running

    def _provider_has_failed(self) -> bool:
        """Says whether the last process failed through a provider's fault.

        Raises Interrupted if the gateway has halted the whole run for a reason outside this trial.
        """
        session = self._context.session
        if not session:
            return False
        if session.endpoint.halted == "run" and not session.endpoint.fault:
            raise Interrupted
        return self._last_process.stop != "exited" and bool(session.provider_fault())

    def _usage_since_last_iteration(self) -> Usage:
        """Adds up the new calls alone, so that an earlier call of unknown price leaves their cost known."""
        usage = Usage()
        exchanges = read_exchanges(self._context.paths.model_calls)
        for exchange in islice(exchanges, self._calls_counted, None):
            usage = add_usage(usage, exchange.usage)
            self._calls_counted += 1
        return usage

    def _report_start(self, record: IterationRecord) -> None:
        position = f"{record.iteration}/{self._settings.max_iterations}"
        step = one_line(record.step, _MAX_STEP_LENGTH_SHOWN)
        self._report_progress(f"Iteration {position}, {record.phase}, {record.backend}: {step}")

    def _report_progress(self, text: str) -> None:
        """Logs a line. Only `airlock loop` prints it too, since a benchmark runs many loops at once."""
        masked = self._context.mask.text(text).strip()
        self._write_to_log(masked)
        if self._settings.loop_id:
            self._sandbox_backend.notify(masked)

    def _report_notice(self, text: str) -> None:
        """Logs a line, keeps it in loop-state.json, and shows it on the terminal once for the whole run."""
        masked = self._context.mask.text(text)
        self._write_to_log(masked.strip())
        notices = self._checkpoints.state.notices
        if masked not in notices:
            notices.append(masked)
        _notify_once(self._sandbox_backend.notify, masked)

    def _write_to_log(self, line: str) -> None:
        self._context.output(STDOUT, f"\n[airlock: {line}]\n".encode())

    def _outcome(self, status: LoopStatus) -> AgentOutcome:
        history = self._history
        metrics = LoopMetrics(
            iterations=len(history),
            completed=status == "completed",
            loop_status=status,
            phases=[record.phase for record in history],
            backends=[record.backend for record in history],
        )
        return AgentOutcome(
            stop=self._stop(status),
            exit_code=self._last_process.exit_code,
            final_message=history[-1].own_words if history else "",
            claims_done=history[-1].promised if history else False,
            metrics=metrics.as_json(),
            stderr=self._last_process.stderr,
        )

    def _stop(self, status: LoopStatus) -> Stop:
        """Translates the loop's last status into the trial's reason for stopping."""
        if halted := self._context.sandbox.halted:
            return halted
        if status == "completed":
            return "exited"
        if status == "stopped":
            return "crashed"
        if status == "max_iterations_reached" and self._last_process.stop == "exited":
            return "iterations"
        return self._last_process.stop


@cache
def _notify_once(notify: Callable[[str], None], text: str) -> None:
    """The cache is shared by all loops of this process, so a repeated call does nothing."""
    notify(text)
