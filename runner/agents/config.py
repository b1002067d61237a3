"""All that it takes to run one agent again: stored in run.json, with no secret's value."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner import secrets
from runner.agents.spec import AgentSpec
from runner.errors import BadInput
from runner.gateway.providers import ProviderName, ready_providers
from runner.gateway.script import Script
from runner.masking import Masker
from runner.masking.masker import map_strings
from runner.masking.reversible import Unmasker
from runner.results import Record
from runner.task.limits import Limits
from runner.task.model import Task
from runner.task.tree import Tree, read_tree

# The copy of --agent-dir, in the run's folder.
FILES_FOLDER = "agent-files"
# Shorter values would be masked wherever they occur by chance.
_SHORTEST_SECRET = 4
_FREE_TEXT = ("env", "options", "script")
_FREE_TEXT_OF_PROGRAM = ("install", "command", "check", "env")


class AgentConfig(Record):
    # A key of `runner.agents.registry.WORKERS`.
    kind: str
    # The first is the one that runs. A loop has its backends here too.
    programs: list[AgentSpec] = []
    # What the programs are told that their model is called.
    model: str | None = None
    script: Script | None = None
    has_files: bool = False
    # A null value is taken from the host when a trial starts.
    env: dict[str, str | None] = {}
    # The names given to --secret, and those given to --env that are named like a secret.
    secrets: list[str] = []
    # The variables whose values were taken out of this setup, or are in the agent's files.
    masked: list[str] = []
    # The agent's own limits in USD, by task. The key "" serves all.
    cost_limits: dict[str, float] = {}
    # The kind's own settings.
    options: dict[str, Any] = {}

    @property
    def providers(self) -> list[ProviderName]:
        served = (program for program in self.programs if program.logins.keys().isdisjoint(self.secrets))
        return list(dict.fromkeys(name for program in served for name in program.providers))

    @property
    def hosts(self) -> list[str]:
        """Those that the programs call by themselves."""
        by_login = [program.logins.get(name, []) for program in self.programs for name in self.secrets]
        return [
            host for hosts in (*(program.hosts for program in self.programs), *by_login) for host in hosts
        ]

    @property
    def given_env(self) -> dict[str, str | None]:
        """All variables from --env and --secret. A null value is taken from the host."""
        return dict.fromkeys(self.secrets) | self.env

    @property
    def host_variables(self) -> list[str]:
        """The names of all variables that the agent needs from the host."""
        from_host = [name for name, value in self.given_env.items() if value is None]
        return list(dict.fromkeys([*from_host, *self.masked]))

    def limits_on(self, task: Task) -> Limits:
        """Returns the task's limits, with the agent's own cost limit if that is lower."""
        costs = (task.spec.limits.cost, self.cost_limits.get("") or self.cost_limits.get(task.name))
        return task.spec.limits.model_copy(update={"cost": min(filter(None, costs), default=None)})

    def usable_providers(self) -> list[ProviderName]:
        """Raises BadInput if the agent needs a key, and this host has none."""
        if self.script or not self.providers:
            return self.providers
        return ready_providers(self.providers, self.programs[0].name)

    def masker(self) -> Masker:
        """Returns a masker for those of the agent's secrets that this host has."""
        declared = [name for name in self.host_variables if name in (*self.secrets, *self.masked)]
        return secrets.masker_for(self.host_variables) | secrets.masker_for(declared, _SHORTEST_SECRET)

    def masker_on(self, task: Task) -> Masker:
        """Returns a masker for all secrets of a trial on this task: the task's and the agent's."""
        return task.masker() | self.masker()

    def unmasked(self) -> "AgentConfig":
        """Returns the setup as it was given. Raises BadInput that names a variable which this host lacks."""
        return self.with_texts(Unmasker(secrets.required(self.masked, "The agent")).text)

    def with_texts(self, change: Callable[[str], str]) -> "AgentConfig":
        """Returns a copy with a change to each text in which a user may have written a secret."""
        stored = self.model_dump(mode="json", exclude_defaults=True, round_trip=True)
        for holder, keys in [
            (stored, _FREE_TEXT),
            *((p, _FREE_TEXT_OF_PROGRAM) for p in stored.get("programs", [])),
        ]:
            holder |= {key: map_strings(change, holder[key]) for key in keys if key in holder}
        return AgentConfig.model_validate(stored)

    def variables(self) -> dict[str, str]:
        values = {
            name: _from_host(name) if value is None else value for name, value in self.given_env.items()
        }
        if short := [name for name in self.secrets if len(values[name]) < _SHORTEST_SECRET]:
            raise BadInput(f"{short[0]} is too short to be masked. If it is no secret, pass it with --env.")
        return values

    def check_host(self) -> None:
        self.usable_providers()
        self.unmasked().variables()


def read_agent_files(folder: Path | None) -> Tree:
    return read_tree(folder, lambda path: path.rpartition("/")[2] == ".git") if folder else {}


def _from_host(name: str) -> str:
    if name not in os.environ:
        raise BadInput(f"The agent needs the variable {name}, which is not set. Export it, and run again.")
    return os.environ[name]
