"""Defines the command `airlock schema`."""

import pkgutil

import click

from runner.cli.common import print_json

_MODELS = {"task": "runner.task.model:TaskSpec", "agent": "runner.agents.agent_file:AgentFile"}


@click.command()
@click.argument("kind", type=click.Choice(list(_MODELS)))
def schema_command(kind: str) -> None:
    """Print the JSON Schema of task.yaml or agent.yaml, for an editor."""
    schema = pkgutil.resolve_name(_MODELS[kind]).model_json_schema()
    print_json(
        {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema | {"title": f"{kind}.yaml"}
    )
