"""An agent's place of work: a running container, a clock, and the files that take down what it says."""

import re
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.agents.config import AgentConfig
from runner.agents.logs import EventLog, OutputLog
from runner.agents.parsers import PARSERS
from runner.agents.spec import AgentSpec
from runner.masking import Masker
from runner.results import Stop
from runner.sandbox.archive import Upload
from runner.sandbox.docker.process import Deadline, ExecResult, Shell, Sink
from runner.sandbox.docker.stream import STDOUT
from runner.sandbox.task_image import PROMPT_FILE, TaskImage
from runner.task.model import Task

if TYPE_CHECKING:
    from runner.gateway.session import Session


@dataclass
class AgentOutcome:
    """How an agent's work ended. Its texts are not masked."""

    stop: Stop = "exited"
    exit_code: int | None = 0
    final_message: str = ""
    # Whether it said that it was done. By default, read from the final message.
    claims_done: bool | None = None
    # Laid over metrics.json.
    metrics: dict[str, Any] = field(default_factory=dict)
    # The end of its stderr.
    complaint: bytes = b""


@dataclass
class AgentContext:
    environment: TaskImage
    setup: AgentConfig
    # Has the agent's PATH and variables.
    shell: Shell
    clock: Deadline
    # The trial's own.
    folder: Path
    output: OutputLog
    events: EventLog
    mask: Masker
    session: "Session | None" = None
    _prompts: "count[int]" = field(default_factory=lambda: count(1))

    @property
    def task(self) -> Task:
        return self.environment.task

    def run(
        self,
        program: AgentSpec,
        prompt: str | None = None,
        env: dict[str, str] | None = None,
        copy: Sink | None = None,
    ) -> AgentOutcome:
        """One process, by default on the task's prompt. `copy` also gets its output."""
        prompt_file = PROMPT_FILE
        if prompt is not None:
            prompt_file = f"/airlock/prompt-{next(self._prompts)}.md"
            self.shell.container.put(Upload().file(prompt_file, prompt))
        reader = PARSERS[program.output](self.events)

        def pass_on(channel: int, data: bytes) -> None:
            self.output(channel, data)
            if channel == STDOUT:
                reader.feed(data)
            if copy:
                copy(channel, data)

        own = {name: value for name, value in program.env.items() if name not in self.setup.env}
        own |= {"AIRLOCK_PROMPT_FILE": prompt_file, "AIRLOCK_AGENT_PREFIX": program.prefix}
        done = self.shell.run(
            program.command,
            self.clock,
            stdin=prompt_file,
            env=own | (env or {}),
            sink=pass_on,
            quick_exit=True,
        )
        reader.finish()
        return self.outcome(done, reader.final_message, reader.stop)

    def outcome(self, done: ExecResult, message: str, own_account: Stop | None = None) -> AgentOutcome:
        stop = self.shell.container.halted or own_account or ("exited" if done.code == 0 else "crashed")
        return AgentOutcome(stop, done.code, message, complaint=bytes(done.stderr))


def claims_done(message: str, prompt: str, promise: str) -> bool:
    """An echo of the prompt is no claim."""
    own = message.replace(prompt.strip(), "").strip()
    in_tag = re.search(rf"<promise>\s*{re.escape(promise)}\s*</promise>", own)
    return bool(in_tag) or own.rpartition("\n")[2].strip() == promise
