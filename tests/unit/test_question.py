"""Tests the questions that Airlock itself puts to a model."""

import json

import pytest

from runner.errors import Fault
from runner.gateway.gateway import Gateway
from runner.gateway.question import Questioner
from tests.provider import Canned, Provider, working


def ask(monkeypatch, provider, model):
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    with Gateway() as gateway:
        return Questioner(gateway, model).ask("Is it so?").text


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("claude-sonnet-4-5", "/v1/messages"),
        ("gpt-5", "/v1/responses"),
        ("qwen3-coder", "/v1/chat/completions"),
        ("gemini-2.5-pro", "/v1beta/models/gemini-2.5-pro:generateContent"),
        ("anthropic/mine", "/v1/messages"),
    ],
)
def test_the_models_name_picks_the_provider(monkeypatch, model, path):
    with Provider(working) as provider:
        assert ask(monkeypatch, provider, model) == "OK."
    (request,) = provider.requests
    assert request.path == path and "Is it so?" in json.dumps(request.body)


def test_an_overloaded_provider_is_asked_again(monkeypatch):
    with Provider(Canned(status=529, headers={"retry-after": "0.01"}), working) as provider:
        assert ask(monkeypatch, provider, "claude-sonnet-4-5") == "OK."


def test_a_refused_key_is_a_fault(monkeypatch):
    with Provider(Canned(status=401)) as provider, pytest.raises(Fault) as raised:
        ask(monkeypatch, provider, "claude-sonnet-4-5")
    assert raised.value.category == "auth" and len(provider.requests) == 1
