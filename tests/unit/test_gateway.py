"""Tests how the gateway forwards calls from a relay to a mock provider, and streams the replies back."""

import json
import random
import threading
from contextlib import closing, nullcontext

import pytest
from tenacity import wait_fixed

from runner.errors import BadInput
from runner.gateway.providers import PROVIDERS
from runner.gateway.routes import ready_providers
from runner.gateway.server import retry
from tests.provider import (
    CHAT,
    GEMINI,
    KEY,
    MESSAGES,
    PAID,
    RESPONSES,
    SONNET,
    Canned,
    Provider,
    RelayProcess,
    files_holding,
    sse,
)
from tests.support import wait_for

USAGE_EVENT = {"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 50}}


def test_the_relay_runs_as_a_program_with_only_the_standard_library(serve):
    _, session = serve(PAID, start_relay=RelayProcess)
    assert session.post(MESSAGES, SONNET) == (200, json.dumps(PAID.body).encode())


@pytest.mark.parametrize(
    ("path", "header", "value"),
    [(MESSAGES, "x-api-key", KEY), (CHAT, "authorization", f"Bearer {KEY}"), (GEMINI, "x-goog-api-key", KEY)],
)
def test_the_hosts_key_replaces_the_agents_credentials(serve, path, header, value):
    provider, session = serve()
    session.post(path, SONNET, {"x-api-key": "mine", "authorization": "mine", "openai-organization": "mine"})
    (request,) = provider.requests
    assert (request.path, request.headers[header]) == (path, value)
    assert "mine" not in request.headers.values()


def test_known_headers_and_query_parameters_are_forwarded(serve):
    provider, session = serve()
    session.post(f"{MESSAGES}?beta=true&key=k", SONNET, {"anthropic-beta": "b"})
    (request,) = provider.requests
    assert (request.path, request.headers["anthropic-beta"]) == (f"{MESSAGES}?beta=true", "b")


@pytest.mark.parametrize("path", [MESSAGES, CHAT, GEMINI])
@pytest.mark.parametrize(
    "reply",
    [
        Canned([b'{"text": "' + KEY[:9].encode(), KEY[9:].encode() + b'"}']),
        Canned({"error": {"message": KEY}}, 400),
    ],
    ids=["across two chunks", "in an error"],
)
def test_a_key_that_the_provider_quotes_reaches_neither_the_agent_nor_the_disk(serve, tmp_path, path, reply):
    _, session = serve(reply, recording=tmp_path)
    _, body = session.post(path, SONNET)
    assert b"[masked]" in body
    assert {file.name for file in tmp_path.iterdir()} == {"calls.jsonl", "pieces.jsonl", "1.gz"}
    assert files_holding(tmp_path, KEY) == []


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/v1/files"),
        ("POST", "/v1/messages/batches"),
        ("POST", "/v1/messages/../files"),
        ("POST", "/v1/models"),
        ("POST", "/"),
        ("GET", MESSAGES),
    ],
)
def test_only_model_calls_are_forwarded(serve, method, path):
    provider, session = serve()
    status, _ = session.post(path, SONNET, method=method)
    assert (status, provider.requests) == (404, [])


@pytest.mark.parametrize("body", [b"{", b"[]", b"[" * 100_000], ids=["cut", "list", "deep"])
def test_a_body_that_is_no_json_object_is_refused(serve, body):
    provider, session = serve()
    status, _ = session.post(MESSAGES, body)
    assert (status, provider.requests) == (400, [])


def test_a_call_to_a_provider_that_the_trial_lacks_names_the_missing_key(serve):
    provider, session = serve(providers=["anthropic"])
    _, body = session.post(CHAT, SONNET)
    assert b"OPENAI_API_KEY" in body
    assert provider.requests == []


def test_neither_the_agent_nor_a_redirect_can_send_a_call_to_another_server(serve):
    with Provider() as other:
        elsewhere = f"http://{other.address}{MESSAGES}"
        provider, session = serve(Canned(status=307, headers={"location": elsewhere}))
        status, _ = session.post(elsewhere, SONNET)
    assert (status, len(provider.requests), other.requests) == (307, 1, [])


def test_a_request_of_any_shape_never_breaks_the_gateway(serve, tmp_path):
    _, session = serve(recording=tmp_path)
    chance = random.Random(4)
    keys = ["messages", "input", "contents", "tools", "type", "role", "content", "model", "stream"]
    keys.append("stream_options")

    def value(depth):
        if depth and chance.random() < 0.7:
            inner = {key: value(depth - 1) for key in chance.sample(keys, 4)}
            return inner if chance.random() < 0.5 else list(inner.values())
        return chance.choice([None, 1, True, "assistant", "\ud800", [], {}])

    for _ in range(150):
        body = {key: value(3) for key in chance.sample(keys, 6)}
        status, _ = session.post(chance.choice([MESSAGES, RESPONSES, CHAT, GEMINI]), body)
        assert status in (200, 400)
    session.settle()


def test_a_reply_streams_as_it_arrives_and_is_metered_though_the_agent_hangs_up(serve):
    hung_up = threading.Event()

    def pieces():
        yield b'data: {"choices": [{}]}\n\n'
        hung_up.wait()
        yield from [b'data: {"choices": [{}]}\n\n'] * 200
        yield from sse(USAGE_EVENT).body

    _, session = serve(Canned(pieces(), kind="text/event-stream"))
    with closing(session.connect()) as connection:
        connection.request("POST", CHAT, json.dumps({"stream": True}))
        with connection.getresponse() as response:
            assert response.readline() == b'data: {"choices": [{}]}\n'
    hung_up.set()
    wait_for(lambda: session.endpoint.usage.output_tokens == 50)


@pytest.mark.parametrize("agent_asks", [True, False])
def test_a_chat_stream_is_metered_but_shows_its_usage_only_if_the_agent_asks(serve, agent_asks):
    provider, session = serve(sse({"choices": [{"delta": {}}]}, USAGE_EVENT))
    options = {"stream_options": {"include_usage": True}} if agent_asks else {}
    _, body = session.post(CHAT, {"stream": True} | options)
    assert provider.requests[0].body["stream_options"] == {"include_usage": True}
    assert b"delta" in body
    assert (b"usage" in body) == agent_asks
    assert session.endpoint.usage.output_tokens == 50


def test_a_stalled_reader_holds_back_its_own_reply_and_no_other(serve):
    chunk = b"x" * (1 << 16)
    # This many chunks are more than all the buffers between the provider and the agent can hold.
    too_many = 512
    sent = []
    finish = threading.Event()

    def flood():
        while len(sent) < too_many and not finish.is_set():
            sent.append(chunk)
            yield chunk

    _, session = serve(Canned(flood()), PAID)
    with closing(session.connect()) as stalled:
        stalled.request("POST", MESSAGES, "{}")
        response = stalled.getresponse()
        assert [session.post(MESSAGES, SONNET)[0] for _ in range(100)] == [200] * 100
        assert len(sent) < too_many
        finish.set()
        assert response.read() == b"".join(sent)


def pause_recorder(pauses):
    """Returns a `pause_clock` that adds to this list whenever the agent's clock is paused."""

    def pause_clock():
        pauses.append("paused")
        return nullcontext()

    return pause_clock


def test_a_passing_failure_is_retried_while_the_agents_clock_is_paused(serve, monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF", wait_fixed(0.05))
    own_pauses, other_pauses = [], []
    serve(pause_clock=pause_recorder(other_pauses))
    replies = Canned(status=503), Canned(status=429, headers={"retry-after-ms": "20"}), PAID
    _, session = serve(*replies, pause_clock=pause_recorder(own_pauses))
    assert session.post(MESSAGES, SONNET)[0] == 200
    assert (session.traffic.retries, session.endpoint.fault, session.endpoint.usage.calls) == (2, None, 1)
    # Only a lower bound, which no load on the machine can break.
    assert session.seconds["retry"] >= 0.06
    assert own_pauses and not other_pauses


def test_one_trials_rate_limit_holds_back_the_whole_run(serve):
    other_pauses = []
    _, other = serve(pause_clock=pause_recorder(other_pauses))
    provider, limited = serve(Canned(status=429, headers={"retry-after": "600"}))
    with closing(limited.connect()) as first, closing(other.connect()) as second:
        first.request("POST", MESSAGES, "{}")
        wait_for(lambda: limited.traffic.retries)
        second.request("POST", MESSAGES, "{}")
        wait_for(lambda: other_pauses)
    assert len(provider.requests) == 1


def test_a_missing_key_is_asked_for_by_its_variable():
    with pytest.raises(BadInput, match="Set ANTHROPIC_API_KEY or OPENAI_API_KEY"):
        ready_providers(["anthropic", "openai"], "the agent")


def test_a_self_hosted_openai_server_needs_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert ready_providers(PROVIDERS, "the agent") == ["openai"]


@pytest.mark.parametrize(
    ("name", "value"), [("OPENAI_BASE_URL", "localhost:8000"), ("OPENAI_API_KEY", "a\nb")]
)
def test_a_malformed_setting_is_reported_by_its_variable(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=name):
        ready_providers(PROVIDERS, "the agent")
