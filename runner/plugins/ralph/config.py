"""The config that Ralph is given: a preset as it was written, with the backend laid over it."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from runner.agents.spec import AgentSpec
from runner.documents import read_yaml
from runner.errors import BadInput, suggest
from runner.files import bundled, read_text
from runner.plugins.ralph.preset import Preset, parse_preset

BACKENDS = ("claude", "kiro", "codex", "gemini")
_FILE_NAME = "preset.yml"
# Ralph ends a backend that is silent for five minutes. The trial's own clock should decide.
_SILENCE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class PresetFile:
    name: str
    text: str
    parsed: Preset

    @classmethod
    def read(cls, file: Path, name: str | None = None) -> "PresetFile":
        default = file.resolve().parent.name if file.name == _FILE_NAME else file.stem
        return cls(name or default, read_text(file), parse_preset(read_yaml(file)))

    @classmethod
    def find(cls, source: str) -> "PresetFile":
        """`source` is a bundled name, a file, or a folder that holds preset.yml."""
        known = {file.parent.name: file for file in bundled("tasks").glob(f"presets/*/{_FILE_NAME}")}
        path = Path(source).expanduser()
        for file in (known.get(source, path), path / _FILE_NAME):
            if file.is_file():
                return cls.read(file)
        if path.suffix in (".yml", ".yaml") or "/" in source:
            raise BadInput(f"{source}: there is no such preset file. Check the path.")
        raise BadInput(f"There is no preset '{source}'. {suggest(source, known)}")


NO_HATS = PresetFile("", "{}", Preset())


def merged_config(preset: PresetFile, backend: AgentSpec, max_iterations: int | None) -> str:
    cli: dict[str, Any] = {"backend": backend.name}
    if backend.name not in BACKENDS:
        # An agent file's command may want its prompt in a file, and Ralph has it only on stdin.
        script = (
            'export AIRLOCK_PROMPT_FILE=$(mktemp) AIRLOCK_AGENT_PREFIX="$0"; cat >"$AIRLOCK_PROMPT_FILE"; '
            f'exec sh -c {shlex.quote(backend.command)} <"$AIRLOCK_PROMPT_FILE"'
        )
        cli = {"backend": "custom", "command": "sh", "args": ["-c", script, backend.prefix]}
        cli |= {"prompt_mode": "stdin", "prompt_flag": None}
    elif preset.parsed.cli.backend != backend.name:
        cli |= dict.fromkeys(["command", "args", "prompt_mode", "prompt_flag"])
    # The flat keys of older presets would win over these.
    loop: dict[str, Any] = {"prompt": None, "prompt_file": None}
    changes: dict[str, Any] = {"cli": cli, "event_loop": loop, "agent": None, "prompt_file": None}
    if max_iterations:
        loop["max_iterations"], changes["max_iterations"] = max_iterations, None
    if "adapters" not in (preset.parsed.model_extra or {}):
        names = {backend.name if backend.name in BACKENDS else "claude", *preset.parsed.backends}
        changes["adapters"] = {name: {"timeout": _SILENCE_SECONDS} for name in sorted(names)}
    # Nodes keep each scalar as it was spelt: this library and Ralph's disagree on what `no` or `010` means.
    root: Any = yaml.compose(preset.text)
    _lay_over(root, changes)
    return str(yaml.serialize(root, allow_unicode=True, width=1000))


def _lay_over(node: yaml.MappingNode, changes: dict[str, Any]) -> None:
    """None removes a key."""
    node.flow_style = False
    for key, value in changes.items():
        old = next((held for name, held in node.value if name.value == key), None)
        if isinstance(value, dict) and isinstance(old, yaml.MappingNode):
            _lay_over(old, value)
            continue
        node.value = [(name, held) for name, held in node.value if name.value != key]
        if isinstance(value, dict):
            value = {name: inner for name, inner in value.items() if inner is not None}
        if value not in (None, {}):
            added: Any = yaml.compose(yaml.safe_dump({key: value}, sort_keys=False))
            node.value += added.value
