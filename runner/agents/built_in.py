"""Defines the agents of the core: one that runs a command line, and three that test tasks without a model."""

from collections.abc import Iterator, Sequence

from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.parsers import OutputParser
from runner.agents.protocol import Agent, AgentEntry, AgentSelection
from runner.agents.spec import AgentSpec
from runner.errors import BadInput
from runner.sandbox.model import STDOUT, ExecResult
from runner.sandbox.probe import play_probe
from runner.task.model import REFERENCE, Task


class CommandLineAgent(Agent):
    """Runs the command of an agent file, or of --agent-cmd, once."""

    def run(self, context: AgentContext) -> AgentOutcome:
        return context.run(context.config.programs[0])

    def start_command(self, program: AgentSpec) -> str:
        return program.command


class OracleAgent(Agent):
    """Applies the task's reference solution, which must pass."""

    description = "Applies probes/complete, to check the tasks."
    uses_tools = False

    def configure(self, kind: str, selection: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
        if unsolved := [task.name for task in tasks if REFERENCE not in task.probes]:
            raise BadInput(
                f"oracle applies probes/{REFERENCE}, and {', '.join(unsolved[:5])} has none. "
                "Add it, leave such tasks out with --exclude, or choose an agent with --agent or --agent-cmd."
            )
        return super().configure(kind, selection, tasks)

    def run(self, context: AgentContext) -> AgentOutcome:
        reference = context.task.probes[REFERENCE]
        done = play_probe(context.task_image, context.sandbox, reference, context.deadline, context.output)
        return _outcome_of_plain_text(context, done)


class NopAgent(Agent):
    """Does nothing, which must fail."""

    description = "Does nothing."
    uses_tools = False

    def run(self, context: AgentContext) -> AgentOutcome:
        return AgentOutcome()


class LiarAgent(Agent):
    """Claims to be done without doing anything, which must fail."""

    description = "Claims to be done, and does nothing."
    uses_tools = False

    def run(self, context: AgentContext) -> AgentOutcome:
        claim = f"{context.task.spec.promise}\n".encode()
        context.output(STDOUT, claim)
        return _outcome_of_plain_text(context, ExecResult(code=0, stdout=bytearray(claim)))


def _outcome_of_plain_text(context: AgentContext, done: ExecResult) -> AgentOutcome:
    parser = OutputParser(context.events)
    parser.feed(bytes(done.stdout))
    parser.finish()
    return context.outcome(done, parser.final_message)
