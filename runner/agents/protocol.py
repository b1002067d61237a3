"""Defines the `Agent` protocol, which every agent implements, whether it is built in or a user's own."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from runner.agents.agent_file import Extension, load_agent_spec
from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.spec import AgentSpec
from runner.results import Result
from runner.store import TrialPaths
from runner.task.model import Task


@dataclass(frozen=True)
class AgentSelection:
    """Holds the values of the flags that choose a run's agents and models."""

    agents: Sequence[str] = ()
    commands: Sequence[str] = ()
    models: Sequence[str] = ()
    # This is --agent-dir.
    folder: Path | None = None
    env: Sequence[str] = ()
    secrets: Sequence[str] = ()
    gateway: bool = False
    # These are the plug-ins' flags that were given. Each plug-in parses its own into a typed model.
    options: Mapping[str, object] = field(default_factory=dict)
    # This is set while an agent class is configured for a file that extends it.
    extension: Extension | None = None

    def extended(self, program: AgentSpec) -> AgentSpec:
        """Returns a program that calls a model, with the additions of the variant if there is one."""
        return self.extension.applied_to(program) if self.extension else program


@dataclass(frozen=True)
class AgentEntry:
    """Names one agent of a run and the tasks that it gets. The run adds its model and its variables."""

    name: str
    config: AgentConfig
    tasks: Sequence[Task]


class Agent(Protocol):
    """Works on a task in a sandbox. A subclass must define `run`, and may override anything else.

    An agent's own code runs on the host. Airlock makes a new instance, with no arguments, for each use.
    """

    # `airlock agents` shows these two.
    description: ClassVar[str] = ""
    needs: ClassVar[Sequence[str]] = ()
    # These command-line agents are installed for `run` to start. Each is a built-in name or an agent file.
    programs: ClassVar[Sequence[str]] = ()
    # The sandbox lives this much longer, for an agent that pauses its deadline to take checkpoints.
    extra_seconds: ClassVar[float] = 0
    # Set this if the agent's exit code and output do not show that one of its programs could not start.
    hides_start_errors: ClassVar[bool] = False
    # If this is false, the sandbox is not prepared with the task's skills and MCP servers.
    uses_tools: ClassVar[bool] = True

    @abstractmethod
    def run(self, context: AgentContext) -> AgentOutcome:
        """Does the task in `context.sandbox`, and returns how that ended."""

    def configure(self, kind: str, selection: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
        """Yields the entries that `--agent KIND` adds to a run. Raises BadInput for flags that do not fit."""
        programs = [selection.extended(load_agent_spec(source)) for source in self.programs]
        config = AgentConfig(kind=kind, programs=programs)
        yield AgentEntry(kind.rpartition(":")[2], config, tasks)

    def events_file(self, paths: TrialPaths) -> Path:
        """Returns the file that gets the events which are parsed from the programs' output."""
        return paths.events

    def read_output(self, paths: TrialPaths, task: Task, config: AgentConfig, result: Result) -> None:
        """May correct the result from the trial's stored files. It runs after each grading of the trial."""
        return

    def model_callers(self, config: AgentConfig) -> Sequence[AgentSpec]:
        """Returns the programs that call a model, and so must use the gateway under a cost limit."""
        return config.programs

    def start_command(self, program: AgentSpec) -> str:
        """Returns a command that shows whether this program can start in a task's image."""
        return program.check or program.command

    def log_aliases(self, config: AgentConfig) -> Sequence[str]:
        """Returns the names under which logs/ links to a trial, beside the name of its task."""
        return ()
