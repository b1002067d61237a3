"""Builds Ralph's config file, which is a preset as it was written, with the chosen backend merged in."""

import shlex
from collections.abc import Mapping

import yaml

from runner.agents.spec import AgentSpec
from runner.plugins.ralph.preset import Preset, PresetFile

# Ralph knows by itself how to start these. Any other agent is what Ralph calls a custom backend.
BUILT_IN_BACKENDS = ("claude", "kiro", "codex", "gemini")
# Ralph kills a backend that is silent for five minutes, but the trial's own time limit should decide.
_SILENCE_TIMEOUT_SECONDS = 24 * 3600

# These are changes to a YAML mapping. A nested mapping is merged, and None removes a key.
YamlEdits = dict[str, object]


def merge_config(preset: PresetFile, backend: AgentSpec, max_iterations: int | None) -> str:
    """Returns the text of Ralph's config file."""
    # The prompt is always the task's. The top-level keys of older presets would win over the nested ones.
    event_loop: YamlEdits = {"prompt": None, "prompt_file": None}
    edits: YamlEdits = {
        "cli": _cli_edits(preset.parsed, backend),
        "event_loop": event_loop,
        "agent": None,
        "prompt_file": None,
    }
    if max_iterations:
        event_loop["max_iterations"] = max_iterations
        edits["max_iterations"] = None
    if "adapters" not in (preset.parsed.model_extra or {}):
        edits["adapters"] = _adapter_edits(preset.parsed, backend)
    # Nodes keep each scalar as it was spelt: this library and Ralph's disagree on what `no` or `010` means.
    root = _compose_mapping(preset.text)
    _apply_edits(root, edits)
    return str(yaml.serialize(root, allow_unicode=True, width=1000))


def _cli_edits(preset: Preset, backend: AgentSpec) -> YamlEdits:
    if backend.name not in BUILT_IN_BACKENDS:
        # An agent file's command may want its prompt in a file, and Ralph gives it only on stdin.
        script = (
            'export AIRLOCK_PROMPT_FILE=$(mktemp) AIRLOCK_AGENT_PREFIX="$0"; cat >"$AIRLOCK_PROMPT_FILE"; '
            f'exec sh -c {shlex.quote(backend.command)} <"$AIRLOCK_PROMPT_FILE"'
        )
        return {
            "backend": "custom",
            "command": "sh",
            "args": ["-c", script, backend.prefix],
            "prompt_mode": "stdin",
            "prompt_flag": None,
        }
    arguments = backend.variant.args if backend.variant else []
    if preset.cli.backend == backend.name:
        return {"backend": backend.name} | ({"args": [*preset.cli.args, *arguments]} if arguments else {})
    # The preset's other keys say how to start a different backend.
    dropped = dict.fromkeys(("command", "prompt_mode", "prompt_flag"))
    return {"backend": backend.name, "args": arguments or None, **dropped}


def _adapter_edits(preset: Preset, backend: AgentSpec) -> YamlEdits:
    # Ralph gives a custom backend the timeout of Claude's adapter.
    main_adapter = backend.name if backend.name in BUILT_IN_BACKENDS else "claude"
    names = sorted({main_adapter, *preset.hat_backends})
    return {name: {"timeout": _SILENCE_TIMEOUT_SECONDS} for name in names}


def _apply_edits(mapping: yaml.MappingNode, edits: Mapping[str, object]) -> None:
    mapping.flow_style = False
    for key, value in edits.items():
        existing = next((node for key_node, node in mapping.value if key_node.value == key), None)
        if isinstance(value, dict) and isinstance(existing, yaml.MappingNode):
            _apply_edits(existing, value)
            continue
        mapping.value = [(key_node, node) for key_node, node in mapping.value if key_node.value != key]
        if isinstance(value, dict):
            value = {name: inner for name, inner in value.items() if inner is not None}
        if value not in (None, {}):
            mapping.value += _compose_mapping(yaml.safe_dump({key: value}, sort_keys=False)).value


def _compose_mapping(text: str) -> yaml.MappingNode:
    node = yaml.compose(text)
    assert isinstance(node, yaml.MappingNode)
    return node
