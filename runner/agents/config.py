"""Defines the settings that it takes to run an agent again. run.json stores them, with no secret's value."""

import os
from collections.abc import Callable
from typing import Any, Self

from runner import secrets
from runner.agents.agent_file import built_in_agent_files
from runner.agents.spec import AgentSpec
from runner.agents.variant import Variant
from runner.errors import BadInput
from runner.files import digest
from runner.gateway.providers import ProviderName
from runner.gateway.routes import ready_providers
from runner.gateway.routes.keyed import DIRECT
from runner.gateway.script import Script
from runner.masking import Masker
from runner.masking.masker import map_strings
from runner.masking.reversible import Unmasker
from runner.results import Record
from runner.store import AgentVariant
from runner.task.limits import Limits
from runner.task.model import Task

# In a table by task, this key stands for every task.
ALL_TASKS = ""
# A shorter value would be masked wherever it occurs by chance.
_SHORTEST_SECRET = 4
# A user may have written a secret into these fields of the config, and of each of its programs.
_FREE_TEXT = ("env", "options", "task_options", "script")
_FREE_TEXT_OF_PROGRAM = ("install", "command", "check", "env", "variant")


class AgentConfig(Record):
    """Holds all settings of one agent with one model: its class, its programs and its variables."""

    # `registry.load_agent` finds the agent's class by this name or import path.
    kind: str
    # These are the command-line agents that it runs. The first is the main one.
    programs: list[AgentSpec] = []
    # The programs are given this as the name of their model.
    model: str | None = None
    # This is the route that stood before that name, such as `bedrock`.
    route: str | None = None
    script: Script | None = None
    # This says whether the run has an --agent-dir.
    has_files: bool = False
    # A variable whose value is None is taken from the host when a trial starts.
    env: dict[str, str | None] = {}
    # These are the names given to --secret, and the names given to --env that look like a secret's.
    secrets: list[str] = []
    # The values of these variables were replaced by placeholders, in this config or in the agent's files.
    masked: list[str] = []
    # These are the agent's own limits in USD, by task or for ALL_TASKS.
    cost_limits: dict[str, float] = {}
    # These are the settings of the agent's class, as JSON. The class parses them into a model of its own.
    options: dict[str, Any] = {}
    # These are its settings for single tasks, by the task's name. No trial's folder repeats them.
    task_options: dict[str, Any] = {}

    @classmethod
    def of(cls, variant: AgentVariant) -> Self:
        return cls.model_validate(variant.setup)

    def as_stored(self) -> dict[str, Any]:
        """Returns the JSON that run.json holds for this config."""
        return self.model_dump(mode="json", exclude_defaults=True, round_trip=True)

    @property
    def providers(self) -> list[ProviderName]:
        """These are the providers that the gateway serves. A program with a login bypasses it."""
        served = (program for program in self.programs if program.logins.keys().isdisjoint(self.secrets))
        return list(dict.fromkeys(name for program in served for name in program.providers))

    @property
    def variants(self) -> list[Variant]:
        return [program.variant for program in self.programs if program.variant]

    @property
    def hosts(self) -> list[str]:
        """These are the hosts that the programs call by themselves, and not through the gateway."""
        hosts = [host for program in self.programs for host in program.hosts]
        for program in self.programs:
            for secret in self.secrets:
                hosts += program.logins.get(secret, [])
            hosts += filter(None, (server.remote_host() for server in program.variant_servers))
        return hosts

    @property
    def given_env(self) -> dict[str, str | None]:
        """These are all variables from --env and --secret. A value of None is taken from the host."""
        return dict.fromkeys(self.secrets) | self.env

    @property
    def host_variables(self) -> list[str]:
        """These are the names of all variables that the agent needs from the host."""
        from_host = [name for name, value in self.given_env.items() if value is None]
        return list(dict.fromkeys([*from_host, *self.masked, *secrets.referenced_in(self._server_texts)]))

    @property
    def _server_texts(self) -> list[str]:
        return [text for variant in self.variants for server in variant.servers for text in server.texts]

    def settings(self) -> dict[str, str]:
        """Describes in a few words each setting in which two agents of a run may differ."""
        settings: dict[str, str] = {}
        for program in self.programs:
            prefix = f"{program.name}: " if len(self.programs) > 1 else ""
            own = {"program": f"{program.name} {program.version or ''}".strip()}
            # The name and the version of a built-in agent say it all.
            if program.name not in built_in_agent_files():
                own["command"] = program.command
                own |= {f"env {name}": value for name, value in program.env.items()}
            own |= program.variant.settings() if program.variant else {}
            settings |= {prefix + name: value for name, value in own.items()}
        return settings | {f"option {name}": _in_few_words(value) for name, value in self.options.items()}

    def limits_on(self, task: Task) -> Limits:
        """Returns the task's limits, with the agent's own cost limit if that is lower."""
        own_cost = self.cost_limits.get(ALL_TASKS) or self.cost_limits.get(task.name)
        costs = [cost for cost in (task.spec.limits.cost, own_cost) if cost]
        return task.spec.limits.model_copy(update={"cost": min(costs, default=None)})

    def usable_providers(self) -> list[ProviderName]:
        """Returns the providers that this host can call. Raises BadInput if it can call none."""
        if self.script or not self.providers:
            return self.providers
        ready = ready_providers(self.providers, self.programs[0].name, self.route)
        # A route may serve only one of several programs.
        for program in self.programs if self.route else ():
            if set(program.providers).isdisjoint(ready):
                ready += [name for name in program.providers if DIRECT[name].is_ready]
        return ready

    def masker(self) -> Masker:
        """Returns a masker for those of the agent's secrets that this host has."""
        declared = [name for name in self.host_variables if name in (*self.secrets, *self.masked)]
        return secrets.masker_for(self.host_variables) | secrets.masker_for(declared, _SHORTEST_SECRET)

    def masker_on(self, task: Task) -> Masker:
        """Returns a masker for all secrets of a trial on this task: the task's and the agent's."""
        return task.masker() | self.masker()

    def unmasked(self) -> Self:
        """Returns the config as it was given. Raises BadInput that names a variable which this host lacks."""
        return self.with_texts(Unmasker(secrets.required(self.masked, "The agent")).text)

    def with_texts(self, change: Callable[[str], str]) -> Self:
        """Returns a copy with a change applied to each text in which a user may have written a secret."""

        def change_fields(fields: dict[str, Any], names: tuple[str, ...]) -> None:
            for name in names:
                if name in fields:
                    fields[name] = map_strings(change, fields[name])

        stored = self.as_stored()
        change_fields(stored, _FREE_TEXT)
        for program in stored.get("programs", []):
            change_fields(program, _FREE_TEXT_OF_PROGRAM)
        return self.model_validate(stored)

    def variables(self) -> dict[str, str]:
        """Returns the variables from --env and --secret with their values."""
        values = {
            name: _from_host(name) if value is None else value for name, value in self.given_env.items()
        }
        if short := [name for name in self.secrets if len(values[name]) < _SHORTEST_SECRET]:
            raise BadInput(f"{short[0]} is too short to be masked. If it is no secret, pass it with --env.")
        return values

    def check_host(self) -> None:
        """Raises BadInput if this host lacks a key or a variable that the agent needs."""
        self.usable_providers()
        config = self.unmasked()
        config.variables()
        for variant in config.variants:
            for server in variant.servers:
                server.check_host()


def _in_few_words(value: object) -> str:
    return digest(value)[:6] if isinstance(value, dict | list) else str(value)


def _from_host(name: str) -> str:
    if name not in os.environ:
        raise BadInput(f"The agent needs the variable {name}, which is not set. Export it, and run again.")
    return os.environ[name]
