"""Prices, cost limits, and the model that answered."""

import pytest

from runner.agent.program import built_in_programs, load_program
from runner.gateway.model_names import is_same_model
from runner.gateway.prices import lacks_price
from tests.provider import DEFAULT_MODELS


@pytest.mark.parametrize("agent", built_in_programs())
def test_each_bundled_agents_default_model_has_a_price(agent):
    program = load_program(agent)
    chooses_a_model = bool(program.providers) and not program.needs_model
    models = DEFAULT_MODELS.get((agent, program.version), [])
    assert bool(models) == chooses_a_model, "List the default models of this version in DEFAULT_MODELS."
    assert [model for model in models if lacks_price(model, program.providers, {})] == []


def test_a_missing_price_is_known_beforehand_only_where_nothing_else_can_give_one(monkeypatch):
    both = ["anthropic", "openai"]
    assert lacks_price("my-own", both, {"my-other": (1, 2)})
    assert not lacks_price("openai/my-own", both, {"my-own": (0, 0)})
    for model in ("anthropic/claude-sonnet-4-5", "claude-opus-4-6[1m]", "gpt-5", "sonnet", "opusplan", None):
        assert not lacks_price(model, both, {})
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert not lacks_price("my-own", both, {})


@pytest.mark.parametrize(
    ("named", "same", "others"),
    [
        ("m", ["M", "openai/m", "m-2026-01-31"], ["m-nope", "m-2", "mm", ""]),
        ("gpt-5", ["gpt-5-2025-08-07"], ["gpt-5-mini", "gpt-5.1", "gpt-5-mini-2025-08-07"]),
        ("gpt-4o-2024-05-13", ["gpt-4o"], ["gpt-4o-2024-08-06"]),
        ("claude-opus-4-0", ["claude-opus-4-20250514"], ["claude-opus-4-1", "claude-opus-4-1-20250805"]),
        (
            "anthropic/claude-sonnet-4.5[1m]",
            ["claude-4.5-sonnet-20250929", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"],
            ["claude-sonnet-5-4", "claude-haiku-4-5"],
        ),
        ("sonnet", ["claude-sonnet-5-6"], ["claude-opus-5-6", "sonnet-nope"]),
        ("gemini-flash-latest", ["gemini-3-flash-preview"], ["gemini-3.1-flash-lite"]),
        ("gemini-2.0-flash", ["models/gemini-2.0-flash-001"], ["gemini-2.5-flash"]),
        ("qwen3:8b", ["qwen3:8b"], ["qwen3:32b"]),
    ],
)
def test_a_model_is_known_however_it_is_spelled(named, same, others):
    assert [name for name in same + others if is_same_model(named, name)] == same
