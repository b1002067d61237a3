"""Tests metering, prices and cost limits, and which model is credited with a call."""

import http.client
import json
import random

import pytest

from runner.agents.agent_file import built_in_agent_files, load_agent_spec
from runner.errors import BadInput
from runner.gateway.calls import Call
from runner.gateway.meter import Meter
from runner.gateway.model_names import is_same_model
from runner.gateway.prices import known_cost, lacks_price
from runner.gateway.script import Script
from runner.gateway.scripted import ScriptedModel
from runner.gateway.server.events import MAX_EVENT_BYTES, EventReader
from runner.task.limits import Limits
from tests.provider import CHAT, DEFAULT_MODELS, GEMINI, MESSAGES, PAID, RESPONSES, SONNET, Canned, sse
from tests.provider_errors import PROTOCOLS

CACHED = {"input_tokens": 200, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 100}
OPENAI_USAGE = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 700}, "output_tokens": 50}
CHAT_USAGE = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 700}, "completion_tokens": 50}
GEMINI_USAGE = {"promptTokenCount": 1000, "cachedContentTokenCount": 700, "candidatesTokenCount": 20}
DECOY = {"type": "tool_use", "input": {"model": "claude-opus-4-1", "usage": {"output_tokens": 999}}}
METERED_REPLIES = [
    (
        MESSAGES,
        "claude-sonnet-4-5",
        sse(
            {"type": "message_start", "message": {"usage": CACHED | {"output_tokens": 1}}},
            {"type": "content_block_delta", "delta": {"text": '"usage": {"output_tokens": 999}'}},
            {"type": "message_delta", "usage": {"output_tokens": 50}},
        ),
        pytest.approx((200 * 3 + 700 * 0.3 + 100 * 3.75 + 50 * 15) / 1e6),
    ),
    (MESSAGES, "mine", Canned({"content": [DECOY], "usage": CACHED | {"output_tokens": 50}}), None),
    (
        RESPONSES,
        "an-alias",
        sse({"response": {"usage": None}}, {"response": {"model": "gpt-5", "usage": OPENAI_USAGE}}),
        pytest.approx((300 * 1.25 + 700 * 0.125 + 50 * 10) / 1e6),
    ),
    (CHAT, "self-hosted", Canned({"choices": [], "usage": CHAT_USAGE}), None),
    (
        GEMINI.replace("gemini-2.0-flash", "mine"),
        "",
        sse({"usageMetadata": GEMINI_USAGE}, {"usageMetadata": GEMINI_USAGE | {"thoughtsTokenCount": 30}}),
        None,
    ),
]


@pytest.mark.parametrize(("path", "model", "reply", "cost"), METERED_REPLIES)
def test_tokens_and_cache_are_counted_alike_in_every_protocol(serve, path, model, reply, cost):
    _, session = serve(reply)
    session.post(path, {"model": model})
    usage = session.endpoint.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (1000, 700, 50)
    assert (usage.calls, usage.cost_usd) == (1, cost)


@pytest.mark.parametrize("output_bytes", [0, 3 * MAX_EVENT_BYTES])
def test_usage_is_read_in_bounded_memory_however_the_reply_is_cut_up(output_bytes):
    chance = random.Random(1)
    event = {"response": {"output": "x" * output_bytes, "usage": OPENAI_USAGE, "user": None}}
    data = f"event: e\r\ndata: {json.dumps(event)}\r\n\r\n".encode()
    for _ in range(5):
        reader = EventReader("text/event-stream")
        events = []
        cuts = sorted(chance.sample(range(len(data)), 30))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            events += reader.feed(data[start:end])
            assert len(reader._line) + len(reader._data) <= 2 * MAX_EVENT_BYTES
        (parsed,) = events
        meter = Meter(Call("responses", RESPONSES, {}))
        meter.read(parsed)
        assert meter.usage({}).output_tokens == 50


def test_counting_tokens_is_free(serve):
    _, session = serve(PAID, Canned({"input_tokens": 5}))
    session.post(MESSAGES, SONNET)
    session.post(f"{MESSAGES}/count_tokens", SONNET)
    assert (session.endpoint.usage.calls, session.endpoint.usage.cost_usd) == (1, 0.0045)


def test_one_call_of_unknown_cost_makes_the_sum_unknown(serve):
    _, session = serve(PAID, Canned({"content": []}))
    for _ in range(2):
        session.post(MESSAGES, SONNET)
    assert (session.endpoint.usage.calls, session.endpoint.usage.cost_usd) == (2, None)


def test_a_trials_cost_limit_stops_its_next_call(serve):
    halts = []
    provider, session = serve(PAID, limits=Limits(cost=0.009), halt=halts.append)
    assert [session.post(MESSAGES, SONNET)[0] for _ in range(2)] == [200, 200]
    with pytest.raises(http.client.RemoteDisconnected):
        session.post(MESSAGES, SONNET)
    assert (halts, len(provider.requests), session.gateway.has_ended) == (["budget"], 2, False)


def test_the_runs_cost_limit_counts_all_trials_though_each_is_metered_apart(serve):
    halts = []
    _, first = serve()
    provider, second = serve(PAID, halt=halts.append)
    first.gateway.max_cost = 0.0135
    assert [session.post(MESSAGES, SONNET)[0] for session in (first, first, second)] == [200, 200, 200]
    with pytest.raises(http.client.RemoteDisconnected):
        second.post(MESSAGES, SONNET)
    assert (halts, len(provider.requests)) == (["run"], 3)
    assert (first.endpoint.usage.cost_usd, second.endpoint.usage.cost_usd) == (0.009, 0.0045)


@pytest.mark.parametrize("agent", built_in_agent_files())
def test_each_bundled_agents_default_model_has_a_price(agent):
    spec = load_agent_spec(agent)
    chooses_a_model = bool(spec.providers) and not spec.needs_model
    models = DEFAULT_MODELS.get((agent, spec.version), [])
    assert bool(models) == chooses_a_model, "List the default models of this version in DEFAULT_MODELS."
    assert [model for model in models if lacks_price(model, spec.providers, {})] == []


def test_an_unlisted_model_lacks_a_price_until_the_user_gives_one():
    assert lacks_price("my-own", ["anthropic", "openai"], {"my-other": (1, 2)})
    assert not lacks_price("openai/my-own", ["anthropic", "openai"], {"my-own": (0, 0)})


@pytest.mark.parametrize(
    "model", ["anthropic/claude-sonnet-4-5", "claude-opus-4-6[1m]", "gpt-5", "sonnet", "opusplan", None]
)
def test_a_listed_model_or_one_that_the_agent_chooses_does_not_lack_a_price(model):
    assert not lacks_price(model, ["anthropic", "openai"], {})


def test_a_model_on_another_server_does_not_lack_a_price_since_its_replies_may_state_one(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert not lacks_price("my-own", ["anthropic", "openai"], {})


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


TOKENS = {"input_tokens": 1000, "output_tokens": 100}
CHAT_TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}


def answered_by(model):
    return Canned({"model": model, "usage": TOKENS})


@pytest.mark.parametrize("per_trial", [True, False])
@pytest.mark.parametrize(
    ("reply", "fix"),
    [
        (answered_by("my-own"), "--price my-own=INPUT,OUTPUT"),
        (Canned({"content": []}), "--price claude-sonnet-4-5=0,0"),
        (Canned({"usage": dict.fromkeys(TOKENS, 0)}), "reports no tokens"),
        (Canned({"usage": TOKENS | {"speed": "fast"}}), "--price claude-sonnet-4-5=INPUT,OUTPUT"),
    ],
)
def test_a_call_of_unknown_cost_under_a_limit_is_the_runs_last(serve, per_trial, reply, fix):
    provider, session = serve(reply, limits=Limits(cost=5 if per_trial else None))
    session.gateway.max_cost = None if per_trial else 5
    assert session.post(MESSAGES, SONNET)[0] == 200
    with pytest.raises(ConnectionError):
        session.post(MESSAGES, SONNET)
    assert isinstance(session.gateway.stopped_by, BadInput) and fix in str(session.gateway.stopped_by)
    assert (len(provider.requests), session.endpoint.halted, session.endpoint.fault) == (1, "run", None)


@pytest.mark.parametrize(
    ("path", "asked", "reply", "cost"),
    [
        # The user's price, by either name, and before the list's.
        (MESSAGES, {"model": "mine"}, {"model": "mine-2026-01-31", "usage": TOKENS}, 0.012),
        (MESSAGES, {"model": "mine"}, {"model": "claude-opus-4-1", "usage": TOKENS}, 0.012),
        (CHAT, {"model": "free"}, {"choices": []}, 0),
        # The provider's own cost comes before both.
        (CHAT, {"model": "mine"}, {"usage": CHAT_TOKENS | {"cost": 0.25}}, 0.25),
        (CHAT, {"model": "gpt-4o"}, {"usage": CHAT_TOKENS | {"cost": 0}}, 0),
        (
            CHAT,
            {"model": "unlisted"},
            {"usage": {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}},
            2.1,
        ),
        # The tier that served the call, or else the one that it asked for.
        (MESSAGES, {"model": "claude-opus-5-6"}, {"usage": TOKENS | {"speed": "fast"}}, 0.012),
        (MESSAGES, {"model": "claude-opus-5-6", "speed": "fast"}, {"usage": TOKENS}, 0.012),
        (
            MESSAGES,
            {"model": "claude-opus-5-6", "speed": "fast"},
            {"usage": TOKENS | {"speed": "standard"}},
            0.006,
        ),
        (RESPONSES, {"model": "gpt-5"}, {"service_tier": "priority", "usage": TOKENS}, 0.0045),
        (RESPONSES, {"model": "gpt-5", "service_tier": "auto"}, {"usage": TOKENS}, 0.00225),
        (CHAT, {"model": "gpt-5"}, {"service_tier": "flex", "usage": CHAT_TOKENS}, 0.001125),
    ],
)
def test_a_call_costs_what_the_reply_states_or_else_the_users_price_or_else_the_lists(
    serve, path, asked, reply, cost
):
    _, session = serve(Canned(reply), limits=Limits(cost=5))
    session.gateway.prices = {"anthropic/mine": (10, 20), "free": (0, 0)}
    session.post(path, asked)
    assert session.endpoint.usage.cost_usd == session.gateway.spent == pytest.approx(cost)
    assert session.gateway.stopped_by is None


def test_a_scripted_turn_of_no_tokens_is_free(serve):
    script = Script(usage={"input": 0, "output": 0}, steps=[{"say": "Done."}])
    _, session = serve(local_model=ScriptedModel(script), limits=Limits(cost=5))
    for protocol in PROTOCOLS:
        session.post(*protocol.call())
    assert (session.endpoint.usage.calls, session.endpoint.usage.cost_usd) == (4, 0)


def test_compaction_and_advisors_are_counted_for_the_model_that_did_them(serve):
    iterations = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3000},
        {"type": "advisor_message", "model": "claude-opus-4-1"} | TOKENS,
        {"type": "message"} | TOKENS,
    ]
    start = {"type": "message_start", "message": {"model": "claude-sonnet-4-5-20250929", "usage": TOKENS}}
    end = {"type": "message_delta", "usage": TOKENS | {"iterations": iterations}}
    _, session = serve(sse(start, end, {"type": "message_stop"}), model="claude-sonnet-4-5")
    for _ in range(2):
        session.post(MESSAGES, SONNET)
    usage = session.endpoint.usage
    assert (usage.calls, usage.input_tokens, usage.cost_usd) == (2, 364_000, pytest.approx(1.224))
    assert {
        model: (part.calls, part.output_tokens, part.cost_usd) for model, part in usage.models.items()
    } == {
        "claude-sonnet-4-5-20250929": (2, 6200, pytest.approx(1.179)),
        "claude-opus-4-1": (0, 200, pytest.approx(0.045)),
    }
    assert not session.endpoint.model_changed


def test_a_price_that_is_given_later_counts_what_was_spent_without_it(serve):
    _, session = serve(answered_by("mine"), PAID)
    for _ in range(2):
        session.post(MESSAGES, SONNET)
    usage = session.endpoint.usage
    assert usage.cost_usd is None
    assert known_cost(usage, {}) == 0.0045
    assert known_cost(usage, {"mine": (10, 20)}) == 0.0165


OPUS = "claude-opus-4-1"
NEWER = "claude-opus-5-6"
HAIKU = "claude-haiku-4-5"
# These are the bodies of a side call, of a conversation's first call, and of a later call.
TITLE = {}
START = {"tools": [{"name": "Bash"}]}
LATER = START | {"messages": [{"role": "user"}, {"role": "assistant"}, {"role": "user"}]}


# Each call is the model that is asked, the model that answers, and the body.
@pytest.mark.parametrize(
    ("named", "calls", "changed"),
    [
        (OPUS, [(OPUS, f"{OPUS}-20250805", START)], False),
        (OPUS, [(HAIKU, HAIKU, TITLE), (OPUS, OPUS, TITLE)], False),
        (OPUS, [(OPUS, OPUS, START), (HAIKU, HAIKU, START), (HAIKU, HAIKU, LATER)], False),
        ("opus", [(NEWER, NEWER, START)], False),
        (None, [(OPUS, NEWER, START)], False),
        (OPUS, [], False),
        (OPUS, [(NEWER, NEWER, TITLE)], True),
        (OPUS, [(OPUS, OPUS, TITLE), (NEWER, NEWER, START)], True),
        (OPUS, [(OPUS, OPUS, START), (OPUS, NEWER, LATER)], True),
        (OPUS, [(OPUS, OPUS, START), (HAIKU, HAIKU, LATER)], True),
    ],
)
def test_the_model_has_changed_only_if_another_did_the_named_ones_work(serve, named, calls, changed):
    _, session = serve(*(answered_by(answering) for _, answering, _ in calls), model=named)
    for asked, _, body in calls:
        session.post(MESSAGES, body | {"model": asked})
    assert session.endpoint.model_changed == changed
    assert set(session.endpoint.usage.models) == {answering for _, answering, _ in calls}


def test_a_fallback_at_the_provider_changes_the_model(serve):
    iterations = [
        {"type": "message", "model": OPUS} | TOKENS,
        {"type": "fallback_message", "model": HAIKU} | TOKENS,
    ]
    _, session = serve(Canned({"model": OPUS, "usage": TOKENS | {"iterations": iterations}}), model=OPUS)
    session.post(MESSAGES, {"model": OPUS})
    assert session.endpoint.model_changed
    assert {model: part.calls for model, part in session.endpoint.usage.models.items()} == {HAIKU: 1, OPUS: 0}


def test_a_users_price_does_not_apply_to_another_listed_model_that_answered(serve):
    _, session = serve(
        Canned({"model": "claude-opus-4-1", "content": [], "usage": {"input_tokens": 100_000}})
    )
    session.gateway.prices = {SONNET["model"]: (3, 15)}
    session.post(MESSAGES, SONNET)
    assert session.endpoint.usage.cost_usd == 1.5
