"""`airlock agents`."""

from typing import Any

import click

from runner.agents.selection import DRIVERS, STAND_INS
from runner.agents.spec import AgentSpec, built_in_agent_files, load_agent_spec
from runner.cli.common import json_option, print_json, say
from runner.gateway.providers import PROVIDERS


@click.command()
@click.argument("sources", metavar="[NAME|FILE]...", nargs=-1)
@json_option
def agents_command(sources: tuple[str, ...], as_json: bool) -> None:
    """List the built-in agents and what each needs, or check your own agent files."""
    others = {name: _entry(name, about) for name, about in STAND_INS.items()}
    programs = built_in_agent_files()
    for name in DRIVERS:
        own = (
            _of_program(load_agent_spec(name))
            if name in programs
            else _entry(name, "Loops over several agents: see `airlock loop`.")
        )
        others[name] = own | {"needs": ["its backends' keys"]}
    entries = [
        others[source] if source in others else _of_program(load_agent_spec(source, tuple(others)))
        for source in sources or dict.fromkeys([*programs, *others])
    ]
    if as_json:
        print_json(entries)
        return
    rows = [("Agent", "Version", "Needs", "")]
    for entry in entries:
        needs = ", ".join(entry["needs"]) or "nothing"
        about = entry["description"] + ("" if entry["tried"] else " (not yet run)")
        rows.append((entry["name"], entry["version"] or "", needs, about))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def _entry(name: str, description: str, **more: Any) -> dict[str, Any]:
    return {"name": name, "description": description, "version": None, "needs": [], "tried": True} | more


def _of_program(program: AgentSpec) -> dict[str, Any]:
    keys = [PROVIDERS[name].key_variable for name in program.providers]
    needs = ["any model key" if len(set(keys)) == len(PROVIDERS) else " or ".join(keys)] if keys else []
    needs += [f"--secret {name}" for name in program.secrets] + ["--model"] * program.needs_model
    return _entry(
        program.name,
        program.description,
        needs=needs,
        **program.model_dump(include={"version", "tried", "providers", "hosts"}),
    )
