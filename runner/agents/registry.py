"""Finds an agent's class by its name or by its import path."""

from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.protocol import Agent
from runner.errors import BadInput, Fault
from runner.extensions import is_import_path, load_subclass, plugins

# This is the kind of every agent that comes from an agent file or from --agent-cmd.
COMMAND_LINE = "program"
ORACLE = "oracle"
_BUILT_IN = {
    ORACLE: "runner.agents.built_in:OracleAgent",
    "nop": "runner.agents.built_in:NopAgent",
    "liar": "runner.agents.built_in:LiarAgent",
}
_COMMAND_LINE_CLASS = "runner.agents.built_in:CommandLineAgent"


def agent_classes() -> dict[str, str]:
    """Returns the import path of each agent class that --agent takes by name."""
    classes = dict(_BUILT_IN)
    for plugin in plugins():
        classes |= plugin.agents
    return classes


def names_agent_class(name: str) -> bool:
    """Tells a registered name or an import path from the name of an agent file."""
    return name in agent_classes() or is_import_path(name)


def load_agent(kind: str) -> Agent:
    """Returns the agent for an `AgentConfig.kind`. Raises BadInput if its class cannot be loaded."""
    if kind == COMMAND_LINE:
        import_path = _COMMAND_LINE_CLASS
    elif names_agent_class(kind):
        import_path = agent_classes().get(kind, kind)
    else:
        raise BadInput(f"The agent '{kind}' comes from a plug-in. Name that plug-in in AIRLOCK_PLUGINS.")
    return load_subclass(import_path, Agent)()  # type: ignore[type-abstract]


def run_agent(context: AgentContext) -> AgentOutcome:
    """Runs the agent that the context was made for."""
    kind = context.config.kind
    outcome: object = load_agent(kind).run(context)
    # A user's class has not been through a type checker.
    if not isinstance(outcome, AgentOutcome):
        raise Fault(
            "agent_start", f"`run` of {kind} must return an AgentOutcome, such as that of context.run."
        )
    return outcome
