"""Defines the command `airlock agents`."""

from collections.abc import Sequence

import click

from runner.agents.agent_file import built_in_agent_files, load_agent_source, load_agent_spec
from runner.agents.registry import agent_classes, load_agent
from runner.agents.spec import AgentSpec
from runner.cli.common import json_option, print_json
from runner.gateway.providers import PROVIDERS, ProviderName
from runner.report.terminal import print_table
from runner.results import Record


class _AgentSummary(Record):
    """Describes one agent in the list."""

    name: str
    description: str
    version: str | None = None
    needs: list[str] = []
    # This is false for an agent file that was written from its makers' docs, and never run.
    tried: bool = True


class _AgentFileSummary(_AgentSummary):
    providers: list[ProviderName]
    hosts: list[str]


@click.command()
@click.argument("sources", metavar="[NAME|FILE|CLASS]...", nargs=-1)
@json_option
def agents_command(sources: Sequence[str], as_json: bool) -> None:
    """List the built-in agents and what each needs, or check that your own agents load."""
    every_name = dict.fromkeys([*built_in_agent_files(), *agent_classes()])
    summaries = [_summary(source) for source in sources or every_name]
    if as_json:
        print_json([summary.as_json() for summary in summaries])
        return
    rows = []
    for summary in summaries:
        about = summary.description if summary.tried else f"{summary.description} (not yet run)"
        rows.append([summary.name, summary.version or "", ", ".join(summary.needs) or "nothing", about])
    print_table(["Agent", "Version", "Needs", ""], rows)


def _summary(source: str) -> _AgentSummary:
    loaded = load_agent_source(source, agent_classes())
    extension = loaded.extension
    if isinstance(loaded.base, AgentSpec):
        return _summary_of_file(extension.applied_to(loaded.base) if extension else loaded.base)
    if extension:
        return _summary(loaded.base).model_copy(update={"name": extension.variant.name})
    agent = load_agent(source)
    if source in built_in_agent_files():
        # The class drives a program of the same name, whose file has the version.
        summary: _AgentSummary = _summary_of_file(load_agent_spec(source))
    else:
        summary = _AgentSummary(name=source, description=agent.description)
    summary.needs = list(agent.needs)
    return summary


def _summary_of_file(spec: AgentSpec) -> _AgentFileSummary:
    keys = [PROVIDERS[name].key_variable for name in spec.providers]
    needs = []
    if len(set(keys)) == len(PROVIDERS):
        needs.append("any model key")
    elif keys:
        needs.append(" or ".join(keys))
    needs += [f"--secret {name}" for name in spec.secrets]
    if spec.needs_model:
        needs.append("--model")
    return _AgentFileSummary(
        name=spec.title,
        description=spec.description,
        version=spec.version,
        needs=needs,
        tried=spec.tried,
        providers=spec.providers,
        hosts=spec.hosts,
    )
