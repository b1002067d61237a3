"""All that it takes to run one agent again: stored in run.json, with no secret's value."""

import os
from typing import Any

from runner.agent.program import Program
from runner.errors import BadInput
from runner.gateway.providers import ProviderName, ready_providers
from runner.gateway.script import Script
from runner.masking import Masker, with_parts
from runner.results import Record

# The copy of --agent-dir, in the run's folder.
FILES_FOLDER = "agent-files"
# Shorter values would be masked wherever they occur by chance.
_SHORTEST_SECRET = 4


class Setup(Record):
    # A key of `runner.agent.kinds.WORKERS`.
    kind: str
    # The first is the one that runs. A loop has its backends here too.
    programs: list[Program] = []
    # What the programs are told that their model is called.
    model: str | None = None
    script: Script | None = None
    has_files: bool = False
    # A null value is taken from the host when a trial starts.
    env: dict[str, str | None] = {}
    secrets: list[str] = []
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

    def usable_providers(self) -> list[ProviderName]:
        """Raises BadInput if the agent needs a key, and this host has none."""
        if self.script or not self.providers:
            return self.providers
        return ready_providers(self.providers, self.programs[0].name)

    def secret_values(self) -> dict[str, str]:
        values = {name: _from_host(name) for name in self.secrets}
        for name, value in values.items():
            if len(value) < _SHORTEST_SECRET:
                raise BadInput(f"{name} is too short to be masked. If it is no secret, pass it with --env.")
        return values

    def grader_mask(self) -> Masker:
        """Checks that see the agent's own container see its secrets. A regrade may lack their values."""
        return Masker(with_parts(os.environ.get(name, "") for name in self.secrets))

    def variables(self) -> dict[str, str]:
        plain = {name: _from_host(name) if value is None else value for name, value in self.env.items()}
        return plain | self.secret_values()

    def check_host(self) -> None:
        self.usable_providers()
        self.variables()


def _from_host(name: str) -> str:
    if name not in os.environ:
        raise BadInput(f"The agent needs the variable {name}, which is not set. Export it, and run again.")
    return os.environ[name]
