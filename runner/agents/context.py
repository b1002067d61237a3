"""Defines what an agent is given to work with, and what it returns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from runner.agents.config import AgentConfig
from runner.agents.logs import EventLog, OutputLog
from runner.agents.parsers import PARSERS
from runner.agents.spec import AgentSpec
from runner.agents.tools import GivenTools
from runner.gateway.model_api import choose_api
from runner.gateway.providers import ProviderName
from runner.masking import Masker
from runner.results import Stop
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.model import STDOUT, ExecResult, Pipe, Sink
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import PROMPT_FILE, TaskImage
from runner.store import TrialPaths
from runner.task.model import Task

if TYPE_CHECKING:
    from runner.gateway.session import Session


@dataclass
class AgentOutcome:
    """Says how an agent's run ended. It says nothing about the quality of the work, and is not masked."""

    stop: Stop = "exited"
    exit_code: int | None = 0
    final_message: str = ""
    # If this is None, Airlock looks for the task's `promise` in the final message.
    claims_done: bool | None = None
    # These are added to the trial's metrics.json.
    metrics: Mapping[str, object] = field(default_factory=dict)
    # This is the end of the agent's stderr.
    stderr: bytes = b""


@dataclass
class AgentContext:
    """Gives an agent its running sandbox, its deadline and the logs of its trial."""

    task_image: TaskImage
    config: AgentConfig
    trial_number: int
    # Its commands have the agent's PATH and variables.
    sandbox: Sandbox
    # This counts down the task's time limit while a command runs on it.
    deadline: Deadline
    paths: TrialPaths
    output: OutputLog
    events: EventLog
    # Any text that the agent writes to the trial's folder must pass through this.
    mask: Masker
    tools: GivenTools
    # This is the sandbox's connection to the gateway, if it has one.
    session: "Session | None" = None
    _prompts_written: int = 0

    @property
    def task(self) -> Task:
        return self.task_image.task

    @property
    def prompt_addition(self) -> str:
        """This ends every prompt. It lists the skills and MCP servers that a program cannot get otherwise."""
        return self.tools.prompt_addition

    def run(
        self,
        program: AgentSpec,
        prompt: str | None = None,
        *,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        sink: Sink | None = None,
    ) -> AgentOutcome:
        """Runs a command-line agent once, by default on the task's prompt, and logs what it prints.

        `sink` gets a copy of its output.
        """
        prompt_file = PROMPT_FILE if prompt is None else self._write_prompt(prompt)
        variables = self._variables_of(program, env or {}) | {"AIRLOCK_PROMPT_FILE": prompt_file}

        def log(channel: int, data: bytes) -> None:
            self.output(channel, data)
            if sink:
                sink(channel, data)

        def execute(command: str, stdin: str | Pipe, receive: Sink) -> ExecResult:
            return self.sandbox.exec(
                command,
                self.deadline,
                stdin=stdin,
                workdir=workdir,
                env=variables,
                sink=receive,
                quick_exit=True,
            )

        if program.protocol == "acp":
            # The protocol's package is slow to load.
            from runner.agents.acp.session import run_session

            return run_session(self, program, prompt, workdir, variables, execute, log)
        parser = PARSERS[program.output](self.events)

        def receive(channel: int, data: bytes) -> None:
            log(channel, data)
            if channel == STDOUT:
                parser.feed(data)

        done = execute(program.command, prompt_file, receive)
        parser.finish()
        return self.outcome(done, parser.final_message, parser.stop)

    def outcome(
        self, done: ExecResult, final_message: str, reported_stop: Stop | None = None
    ) -> AgentOutcome:
        """Returns the outcome of a command. `reported_stop` is how the program itself says that it ended."""
        stop_by_exit_code: Stop = "exited" if done.code == 0 else "crashed"
        stop = self.sandbox.halted or reported_stop or stop_by_exit_code
        return AgentOutcome(stop, done.code, final_message, stderr=bytes(done.stderr))

    def _variables_of(self, program: AgentSpec, env: Mapping[str, str]) -> dict[str, str]:
        model = {**self.sandbox.env, **env}.get("AIRLOCK_MODEL", "")
        served = self.session.access.providers if self.session else ()
        own = model_variables(model, [name for name in program.providers if name in served]) | program.env
        # A variable from --env wins over that of the agent file.
        variables = {name: value for name, value in own.items() if name not in self.config.env}
        return {**variables, "AIRLOCK_AGENT_PREFIX": program.prefix, **env}

    def _write_prompt(self, prompt: str) -> str:
        self._prompts_written += 1
        path = f"/airlock/prompt-{self._prompts_written}.md"
        self.sandbox.upload(Upload().file(path, prompt + self.prompt_addition))
        return path


def model_variables(model: str, providers: Sequence[ProviderName]) -> dict[str, str]:
    """Returns the variables that tell a program through which of these providers to call the model."""
    if not providers:
        return {}
    api = choose_api(model, providers)
    return {"AIRLOCK_PROVIDER": api.provider, "AIRLOCK_API": api.protocol, "AIRLOCK_BARE_MODEL": api.model}


def claims_done(message: str, prompt: str, promise: str) -> bool:
    """Tells whether the message has the promise in a tag or as its last line, outside an echoed prompt."""
    own_words = message.replace(prompt.strip(), "").strip()
    in_tag = re.search(rf"<promise>\s*{re.escape(promise)}\s*</promise>", own_words)
    last_line = own_words.rpartition("\n")[2].strip()
    return bool(in_tag) or last_line == promise
