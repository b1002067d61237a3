"""Holds the files that a run's agents bring: those of --agent-dir, and those of each variant."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from runner.agents.config import AgentConfig
from runner.agents.variant import Variant, inside, read_agent_folder, under
from runner.store import AgentVariant
from runner.task.tree import Entry, Tree


@dataclass(frozen=True)
class AgentFiles:
    """Holds the files as the run stores them."""

    # These are the files of --agent-dir, which every agent gets.
    shared: Tree = field(default_factory=dict)
    # This has a folder for each variant.
    variants: Tree = field(default_factory=dict)

    @classmethod
    def read(cls, agent_dir: Path | None, agents: Iterable[AgentVariant]) -> Self:
        """Reads the files from where the user keeps them."""
        variants: dict[str, Entry] = {}
        for agent in agents:
            for variant in AgentConfig.of(agent).unmasked().variants:
                variants |= under(variant.folder, variant.read_files())
        return cls(read_agent_folder(agent_dir) if agent_dir else {}, variants)

    def of(self, variant: Variant) -> Tree:
        return inside(variant.folder, self.variants)
