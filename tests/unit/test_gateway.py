"""The gateway between a real relay process and a stand-in provider."""

import gzip
import http.client
import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from runner.errors import BadInput
from runner.gateway.calls import Call
from runner.gateway.events import KEPT_BYTES, EventReader
from runner.gateway.hosts import HostList
from runner.gateway.meter import Meter
from runner.gateway.providers import PROVIDERS, ready_providers
from runner.task.limits import Limits
from tests.provider import CHAT, GEMINI, KEY, MESSAGES, PAID, RESPONSES, SONNET, Canned, Provider, sse
from tests.support import wait_for


def test_the_key_is_added_on_the_host_and_never_comes_back(serve, tmp_path):
    echo = Canned([b'{"text": "' + KEY[:9].encode(), KEY[9:].encode() + b'"}'])
    provider, session = serve(echo, echo, echo, Canned({"error": {"message": KEY}}, 400), recording=tmp_path)
    own = {
        "x-api-key": "mine",
        "authorization": "mine",
        "openai-organization": "other",
        "anthropic-beta": "b",
    }
    answers = [
        session.post(path, SONNET, own) for path in (MESSAGES + "?beta=true&key=k", CHAT, GEMINI, CHAT)
    ]

    anthropic, openai, gemini, _ = provider.requests
    assert (anthropic.path, openai.path, gemini.path) == (MESSAGES + "?beta=true", CHAT, GEMINI)
    assert anthropic.headers["x-api-key"] == gemini.headers["x-goog-api-key"] == KEY
    assert (openai.headers["authorization"], anthropic.headers["anthropic-beta"]) == (f"Bearer {KEY}", "b")
    assert not {"mine", "other"} & {value for each in provider.requests for value in each.headers.values()}
    assert all(b"[masked]" in body for _, body in answers)
    stored = [
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in tmp_path.iterdir()
    ]
    assert len(stored) == 6 and KEY.encode() not in b"".join(stored)


def test_only_model_calls_are_forwarded_and_only_to_the_provider(serve):
    with Provider() as other:
        moved = Canned(status=307, headers={"location": f"http://{other.address}{MESSAGES}"})
        provider, session = serve(moved, providers=["anthropic"])
        for path in ("/v1/files", "/v1/messages/batches", "/v1/messages/../files", "/v1/models", "/"):
            assert session.post(path, SONNET)[0] == 404
        assert session.post(MESSAGES, SONNET, method="GET")[0] == 404
        assert [session.post(MESSAGES, body)[0] for body in (b"{", b"[]", b"[" * 100_000)] == [400] * 3
        assert b"OPENAI_API_KEY" in session.post(CHAT, SONNET)[1]
        assert not provider.requests
        assert session.post(f"http://{other.address}{MESSAGES}", SONNET)[0] == 307
        assert (len(provider.requests), other.requests) == (1, [])


def test_a_request_of_any_shape_never_breaks_the_gateway(serve, tmp_path):
    _, session = serve(recording=tmp_path)
    chance = random.Random(4)
    keys = [
        "messages",
        "input",
        "contents",
        "tools",
        "type",
        "role",
        "content",
        "model",
        "stream",
        "stream_options",
    ]

    def value(depth):
        if depth and chance.random() < 0.7:
            inner = {key: value(depth - 1) for key in chance.sample(keys, 4)}
            return inner if chance.random() < 0.5 else list(inner.values())
        return chance.choice([None, 1, True, "assistant", "\ud800", [], {}])

    for _ in range(150):
        body = {key: value(3) for key in chance.sample(keys, 6)}
        assert session.post(chance.choice([MESSAGES, RESPONSES, CHAT, GEMINI]), body)[0] in (200, 400)
    session.settle()


CACHED = {"input_tokens": 200, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 100}
OPENAI_USAGE = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 700}, "output_tokens": 50}
CHAT_USAGE = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 700}, "completion_tokens": 50}
GEMINI_USAGE = {"promptTokenCount": 1000, "cachedContentTokenCount": 700, "candidatesTokenCount": 20}
DECOY = {"type": "tool_use", "input": {"model": "claude-opus-4-1", "usage": {"output_tokens": 999}}}
REPLIES = [
    (
        MESSAGES,
        "claude-sonnet-4-5",
        sse(
            {"type": "message_start", "message": {"usage": CACHED | {"output_tokens": 1}}},
            {"type": "content_block_delta", "delta": {"text": '"usage": {"output_tokens": 999}'}},
            {"type": "message_delta", "usage": {"output_tokens": 50}},
        ),
        (200 * 3 + 700 * 0.3 + 100 * 3.75 + 50 * 15) / 1e6,
    ),
    (MESSAGES, "mine", Canned({"content": [DECOY], "usage": CACHED | {"output_tokens": 50}}), None),
    (
        RESPONSES,
        "an-alias",
        sse({"response": {"usage": None}}, {"response": {"model": "gpt-5", "usage": OPENAI_USAGE}}),
        (300 * 1.25 + 700 * 0.125 + 50 * 10) / 1e6,
    ),
    (CHAT, "llama-on-my-desk", Canned({"choices": [], "usage": CHAT_USAGE}), None),
    (
        GEMINI.replace("gemini-2.0-flash", "mine"),
        "",
        sse({"usageMetadata": GEMINI_USAGE}, {"usageMetadata": GEMINI_USAGE | {"thoughtsTokenCount": 30}}),
        None,
    ),
]


@pytest.mark.parametrize(("path", "model", "reply", "cost"), REPLIES)
def test_tokens_and_cache_are_counted_alike_in_every_protocol(serve, path, model, reply, cost):
    _, session = serve(reply)
    session.post(path, {"model": model})
    usage = session.endpoint.usage
    assert (usage.calls, usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (
        1,
        1000,
        700,
        50,
    )
    assert usage.cost_usd == (cost and pytest.approx(cost))


def test_the_meter_reads_the_same_however_the_reply_is_cut_up():
    chance = random.Random(1)
    long = {"response": {"output": "x" * 3 * KEPT_BYTES, "usage": OPENAI_USAGE, "user": None}}
    for event in (long, {"response": {"usage": OPENAI_USAGE}}) * 5:
        data = f"event: e\r\ndata: {json.dumps(event)}\r\n\r\n".encode()
        reader, events = EventReader("text/event-stream"), []
        cuts = sorted(chance.sample(range(len(data)), 30))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            events += reader.feed(data[start:end])
            assert len(reader._line) + len(reader._data) <= 2 * KEPT_BYTES
        meter = Meter(Call("responses", RESPONSES, {}))
        meter.read(*events)
        assert meter.usage({}).output_tokens == 50


def test_one_call_of_unknown_cost_makes_the_sum_unknown_and_counting_is_free(serve):
    _, session = serve(PAID, Canned({"input_tokens": 5}), Canned({"content": []}))
    session.post(MESSAGES, SONNET)
    session.post(MESSAGES + "/count_tokens", SONNET)
    assert (session.endpoint.usage.calls, session.endpoint.usage.cost_usd) == (1, 0.0045)
    session.post(MESSAGES, SONNET)
    assert (session.endpoint.usage.calls, session.endpoint.usage.cost_usd) == (2, None)


def test_a_reply_streams_as_it_arrives_and_is_metered_though_the_agent_hangs_up(serve):
    hung_up = threading.Event()

    def pieces():
        yield b'data: {"choices": [{}]}\n\n'
        hung_up.wait()
        yield from [b'data: {"choices": [{}]}\n\n'] * 200
        yield from sse({"choices": [], "usage": CHAT_USAGE}).body

    _, session = serve(Canned(pieces(), kind="text/event-stream"))
    with closing(session.connect()) as connection:
        connection.request("POST", CHAT, json.dumps({"stream": True}))
        with connection.getresponse() as response:
            assert response.readline() == b'data: {"choices": [{}]}\n'
    hung_up.set()
    wait_for(lambda: session.endpoint.usage.output_tokens == 50)


def test_a_chat_stream_is_asked_for_usage_and_the_agent_gets_only_what_it_asked_for(serve):
    provider, session = serve(sse({"choices": [{"delta": {}}]}, {"choices": [], "usage": CHAT_USAGE}))
    _, plain = session.post(CHAT, {"stream": True})
    _, asked = session.post(CHAT, {"stream": True, "stream_options": {"include_usage": True}})
    assert provider.requests[0].body["stream_options"] == {"include_usage": True}
    assert b"delta" in plain and b"usage" not in plain and b"usage" in asked
    assert session.endpoint.usage.output_tokens == 100


def test_a_stalled_reader_holds_back_its_own_reply_and_no_other(serve):
    sent = []

    def flood():
        for number in range(1024):
            sent.append(number)
            yield b"x" * (1 << 16)

    _, session = serve(Canned(flood()), PAID)
    with closing(session.connect()) as stalled:
        stalled.request("POST", MESSAGES, "{}")
        response = stalled.getresponse()
        assert [session.post(MESSAGES, SONNET)[0] for _ in range(100)] == [200] * 100
        assert len(sent) < 512
        assert len(response.read()) == 64 << 20


def test_cost_limits_stop_the_next_call_and_trials_are_metered_apart(serve):
    halts = []
    _, first = serve(PAID, limits=Limits(cost=0.009), halt=halts.append)
    provider, second = serve(PAID, halt=halts.append)
    first.gateway.max_cost = 0.0135
    for session, calls in ((first, 2), (second, 1)):
        assert [session.post(MESSAGES, SONNET)[0] for _ in range(calls)] == [200] * calls
        with pytest.raises(http.client.RemoteDisconnected):
            session.post(MESSAGES, SONNET)
    assert (halts, len(provider.requests)) == (["budget", "run"], 3)
    assert (first.endpoint.usage.cost_usd, second.endpoint.usage.cost_usd) == (0.009, 0.0045)


def test_faults_are_retried_off_the_clock_and_hold_back_the_whole_run(serve):
    paused = []

    def pause_for(name):
        @contextmanager
        def pause():
            paused.append(name)
            yield

        return pause

    _, other = serve(pause_clock=pause_for("other"))
    replies = Canned(status=503), Canned(status=429, headers={"retry-after-ms": "20"}), PAID
    _, session = serve(*replies, pause_clock=pause_for("first"))
    assert session.post(MESSAGES, SONNET)[0] == 200
    assert (session.traffic.retries, session.endpoint.fault, session.endpoint.usage.calls) == (2, None, 1)
    assert session.seconds["retry"] >= 0.5 and set(paused) == {"first"}

    provider, session = serve(Canned(status=429, headers={"retry-after": "600"}))
    with closing(session.connect()) as first, closing(other.connect()) as second:
        first.request("POST", MESSAGES, "{}")
        wait_for(lambda: session.traffic.retries)
        second.request("POST", MESSAGES, "{}")
        wait_for(lambda: "other" in paused)
    assert len(provider.requests) == 1


def test_missing_and_malformed_settings_name_their_variable(monkeypatch):
    with pytest.raises(BadInput, match="Set ANTHROPIC_API_KEY or OPENAI_API_KEY"):
        ready_providers(["anthropic", "openai"], "it")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert ready_providers(PROVIDERS, "it") == ["openai"]
    for name, value in {"OPENAI_BASE_URL": "localhost:8000", "OPENAI_API_KEY": "a\nb"}.items():
        monkeypatch.setenv(name, value)
        with pytest.raises(BadInput, match=name):
            ready_providers(PROVIDERS, "it")


def test_the_proxy_reaches_only_listed_hosts(serve):
    with Provider(Canned(b"listed")) as listed, Provider() as other:
        _, session = serve(PAID, network=[listed.address])

        def fetch(server, tunnel):
            with closing(http.client.HTTPConnection("127.0.0.1", session.ports[1])) as connection:
                if tunnel:
                    connection.set_tunnel("127.0.0.1", server.server_port)
                connection.request("GET", "/a?b" if tunnel else f"http://{server.address}/a?b")
                response = connection.getresponse()
                return response.status, response.read()

        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(fetch, [listed] * 40, [True, False] * 20)) == {(200, b"listed")}
        assert {request.path for request in listed.requests} == {"/a?b"}
        assert fetch(other, tunnel=False)[0] == 403
        with pytest.raises(OSError, match="403"):
            fetch(other, tunnel=True)
        with socket.create_connection(("127.0.0.1", session.ports[1])) as raw:
            raw.sendall(b"hello\r\n\r\n")
            assert raw.recv(12) == b"HTTP/1.1 400"
        assert (other.requests, session.traffic.refused_hosts) == ([], [other.address])
        wait_for(lambda: not session._link.channels)


def test_host_lists():
    hosts = HostList(["A.test", "*.b.test:443", "192.0.2.0/24", "[2001:db8::1]:80", "198.51.100.7"])
    allowed = [("a.test", 1), ("x.y.b.test", 443), ("192.0.2.9", 5), ("2001:db8::1", 80), ("198.51.100.7", 2)]
    refused = [("x.a.test", 1), ("b.test", 443), ("xb.test", 443), ("x.b.test", 80), ("192.0.3.1", 5)]
    assert [place for place in allowed + refused if hosts.allows(*place)] == allowed
    assert hosts.allows_address("a.test", "127.0.0.1", 80) and hosts.allows_address(
        "x.b.test", "192.0.2.1", 443
    )
    assert not hosts.allows_address("x.b.test", "127.0.0.1", 443)
    assert "localhost" in hosts.env["NO_PROXY"] and not HostList(["localhost:80"]).env["no_proxy"]
