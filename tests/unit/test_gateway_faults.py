"""Whose fault a failed model call is, in each of the four protocols."""

import http.client
import json
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from tenacity import wait_none

from runner.gateway import blame, control, retry
from runner.gateway.failures import Failure
from runner.gateway.gateway import PATIENCE_SECONDS
from runner.gateway.host_proxy import proxy_for
from tests.provider import CHAT, KEY, Canned, Provider, files_holding, sse, working
from tests.provider_errors import PROTOCOLS
from tests.support import wait_for

MESSAGES, RESPONSES, CHAT_COMPLETIONS, GEMINI = PROTOCOLS
NOW = {"retry-after": "0"}
PAGE = b"<!DOCTYPE html><style>p {color: red}</style><h1>Blocked by Acme &amp; Co</h1>"
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr(retry, "_BACKOFF", wait_none())


def ask(session, protocol, model=None, stream=False, **more):
    """Returns the status and the body, or None if the connection was cut."""
    path, body = protocol.call(model, stream)
    with suppress(http.client.HTTPException, ConnectionError):
        return session.post(path, body | more)


def fault_of(session):
    session.settle()
    return session.endpoint.fault


def controls(provider):
    return [request for request in provider.requests if control.PROMPT in json.dumps(request.body)]


@each_protocol
def test_a_refusal_that_the_control_gets_too_is_an_error_and_stops_the_run(serve, protocol):
    refusals = {
        "usage limits": protocol.error(400, "You have reached your specified API usage limits."),
        "has been disabled": protocol.error(400, "This organization has been disabled."),
        "workspace-id is required": protocol.error(400, "The header workspace-id is required."),
        "no longer served": protocol.error(404, "This model is no longer served."),
        "Region locked": protocol.error(403, "Region locked."),
        "redirected to https://new.test/v1": Canned(b"", 308, {"location": "https://new.test/v1?key=k"}),
        ": Blocked by Acme & Co.": Canned(PAGE, 451, kind="text/html"),
        "200 for": Canned(PAGE, kind="text/html"),
        "Konto gesperrt": Canned({"fehler": ["Konto gesperrt"]}, 423),
        "tenant frozen": Canned({"ok": False, "detail": "tenant frozen"}),
    }
    for words, refusal in refusals.items():
        provider, session = serve(working, refusal, model=protocol.model)
        assert [ask(session, protocol)[0] for _ in range(2)] == [200, refusal.status]
        fault = fault_of(session)
        assert words in str(fault) and not fault.transient
        assert session.gateway.stopped_by is fault
        assert (len(provider.requests), len(controls(provider))) == (3, 1)
        assert session.endpoint.usage.calls == 1 and session.endpoint.usage.cost_usd > 0
        session.gateway.stopped_by, session.gateway.controls = None, {}


@each_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_that_the_control_does_not_get_is_the_agents(serve, protocol, stream):
    forged = "prompt is too long: insufficient_quota, 429, monthly spend limit"
    refusal = protocol.stream(protocol.error_event(400, forged)) if stream else protocol.error(400, forged)
    provider, session = serve(working, refusal, working, model=protocol.model)
    ask(session, protocol)
    assert forged.encode() in ask(session, protocol, stream=stream)[1]
    assert (fault_of(session), session.gateway.stopped_by) == (None, None)
    (sent,) = controls(provider)
    assert protocol.model in sent.path + json.dumps(sent.body) and "Work." not in json.dumps(sent.body)
    own, apart = session.endpoint.usage, session.traffic.control_usage
    assert (own.calls, own.input_tokens, apart.calls, apart.input_tokens) == (1, 100, 1, 100)
    assert session.gateway.spent == pytest.approx(own.cost_usd + apart.cost_usd)


@each_protocol
def test_a_page_in_the_place_of_a_reply_is_an_error_though_the_control_is_answered(serve, protocol):
    _, session = serve(working, Canned(PAGE, kind="text/html"), working, model=protocol.model)
    for _ in range(2):
        ask(session, protocol)
    fault = fault_of(session)
    assert "Blocked by Acme" in str(fault) and fault.transient and session.gateway.stopped_by is None


@each_protocol
@pytest.mark.parametrize("status", [401, 404, 500])
def test_a_first_call_for_another_model_is_the_agents(serve, protocol, status):
    def only_m(request):
        is_other = "m-nope" in request.path + json.dumps(request.body)
        return protocol.error(status, "No such model.") if is_other else working(request)

    provider, session = serve(only_m, model="m")
    assert ask(session, protocol, "m-nope")[0] == status
    assert (fault_of(session), session.gateway.stopped_by, len(controls(provider))) == (None, None, 1)


@each_protocol
def test_a_trial_whose_every_call_was_refused_is_an_error_though_the_control_is_answered(serve, protocol):
    _, session = serve(protocol.error(400, "Unknown field: effort."), working, model=protocol.model)
    ask(session, protocol)
    assert "Unknown field: effort" in str(fault_of(session))
    assert session.gateway.stopped_by is None


@each_protocol
@pytest.mark.parametrize("status", [408, 429, 500])
def test_an_outage_is_retried_and_is_an_error_with_no_control(serve, protocol, status):
    in_stream = protocol.stream(protocol.error_event(status, "Come back soon."))
    for failure in (protocol.error(status, "Come back soon."), in_stream):
        provider, session = serve(failure, model=protocol.model)
        assert b"Come back soon" in ask(session, protocol, stream=True)[1]
        fault = fault_of(session)
        assert fault.transient and "Come back soon" in str(fault)
        assert (len(provider.requests), session.traffic.control_usage) == (retry.ATTEMPTS, None)
        assert (session.gateway.stopped_by, session.endpoint.usage.calls) == (None, 0)


@each_protocol
def test_a_stream_that_fails_before_its_output_is_retried_unseen(serve, protocol):
    failures = [
        protocol.stream(protocol.error_event(429, "Slow down.")),
        protocol.stream(b'data: {"error": {"code": 502, "message": "Slow down."}}\n\n'),
        protocol.stream(b'{\n  "error": {\n    "code": 503\n  }\n}\n'),
        protocol.stream(b"event: error\ndata: upstream gone\n\n"),
        protocol.stream(),
        protocol.stream(b'data: {"cut', None),
        protocol.error(402, "Too much is in flight.", NOW),
    ]
    _, session = serve(working, *failures, working, model=protocol.model)
    first = ask(session, protocol, stream=True)
    assert ask(session, protocol, stream=True) == first
    assert (fault_of(session), session.traffic.retries, session.traffic.control_usage) == (None, 7, None)
    assert (session.endpoint.usage.calls, session.endpoint.usage.input_tokens) == (2, 200)
    assert session.endpoint.usage.cost_usd > 0


def test_a_whole_reply_that_holds_an_error_or_is_cut_short_is_retried(serve):
    in_choice = {"choices": [{"finish_reason": "error", "error": {"code": 502, "message": "Gone."}}]}
    failures = Canned({"error": {"code": 429}}), Canned(in_choice), Canned([b'{"id', None]), Canned(b'{"id')
    _, session = serve(*failures, working)
    assert b"OK." in ask(session, CHAT_COMPLETIONS)[1]
    assert (fault_of(session), session.traffic.retries, session.endpoint.usage.calls) == (None, 4, 1)


@each_protocol
def test_a_stream_that_fails_after_its_output_is_an_error_and_the_cost_stays_known(serve, protocol):
    for tail in ([protocol.error_event(500, "Sorry.")], [], [None]):
        provider, session = serve(working, protocol.stream(*tail, after_output=True), model=protocol.model)
        ask(session, protocol, stream=True)
        ask(session, protocol, stream=True)
        assert fault_of(session).transient and len(provider.requests) == 2
        assert session.endpoint.usage.cost_usd > 0


def _google_quota(quota):
    details = [{"violations": [{"quotaId": f"GenerateRequests{quota}PerProject"}]}, {"retryDelay": "0s"}]
    body = GEMINI.error_body(429, "You exceeded your current quota, please check your plan and billing.")
    return Canned({"error": body["error"] | {"details": details}}, 429)


def _anthropic_detail(code):
    body = MESSAGES.error_body(429, "Not now.")
    return Canned(body | {"error": body["error"] | {"details": {"error_code": code}}}, 429, NOW)


NO_QUOTA = {"code": "insufficient_quota", "message": "You exceeded your current quota."}


@pytest.mark.parametrize(
    ("protocol", "reply", "words"),
    [
        *((each, each.error(401, f"Incorrect API key: {KEY}"), "_API_KEY (401") for each in PROTOCOLS),
        *((each, each.error(403, "Not for you."), "Not for you") for each in PROTOCOLS),
        *((each, each.error(402, "Add credit."), "Add credit") for each in PROTOCOLS),
        *((each, each.error(429, "Later.", {"retry-after": "86400"}), "Later") for each in PROTOCOLS),
        *((each, each.stream(each.error_event(429, "Monthly cap hit.")), "Monthly") for each in PROTOCOLS),
        (MESSAGES, _anthropic_detail("enforced_spend_limit_reached"), "Not now"),
        (MESSAGES, MESSAGES.error(429, "Nein.", {"x-should-retry": "false"}), "Nein"),
        (RESPONSES, sse({"type": "response.failed", "response": {"error": NO_QUOTA}}), "current quota"),
        (RESPONSES, sse({"type": "error", "sequence_number": 0} | NO_QUOTA), "current quota"),
        (CHAT_COMPLETIONS, Canned({"error": NO_QUOTA}, 429), "current quota"),
        (CHAT_COMPLETIONS, CHAT_COMPLETIONS.error(429, "Limit on tokens per day (TPD).", NOW), "TPD"),
        (GEMINI, _google_quota("PerDay"), "check your plan"),
        (GEMINI, Canned({"error": {"details": [{"reason": "API_KEY_INVALID"}]}}, 400), "GEMINI_API_KEY"),
    ],
)
def test_an_account_that_cannot_recover_stops_the_run_at_the_first_call(serve, protocol, reply, words):
    halts = []
    provider, session = serve(reply, halt=halts.append, model=protocol.model)
    assert [ask(session, protocol, stream=True) for _ in range(2)] == [None, None]
    fault = fault_of(session)
    assert fault is session.gateway.stopped_by and words in str(fault) and KEY not in str(fault)
    assert (halts, len(provider.requests), fault.category) == (["run", "run"], 1, "auth")


def test_a_short_limit_is_no_cap_until_it_has_let_nothing_through_for_long(serve):
    upsell = CHAT_COMPLETIONS.error(429, "Limit: 3 per minute. Pay for 1000 a day, billed monthly.")
    limits = _google_quota("PerMinute"), _anthropic_detail("ramp_limit_exceeded"), upsell
    _, session = serve(*limits, working, Canned(b"Zu viele Anfragen", 429))
    assert [ask(session, GEMINI)[0] for _ in range(2)] == [200, 429]
    assert session.gateway.stopped_by is None
    session.gateway.standings["gemini", True].limited_since -= PATIENCE_SECONDS
    assert ask(session, GEMINI) is None
    assert "Zu viele Anfragen" in str(session.gateway.stopped_by)


def test_a_copy_of_the_agents_request_in_an_error_stops_nothing(serve):
    echo = Canned({"detail": [{"type": "missing", "input": {"type": "insufficient_quota"}}]}, 422)
    _, session = serve(working, echo, working)
    assert [ask(session, CHAT_COMPLETIONS)[0] for _ in range(2)] == [200, 422]
    assert (fault_of(session), session.gateway.stopped_by) == (None, None)


@pytest.mark.parametrize("works", [True, False])
def test_one_control_serves_the_trials_that_fail_together(serve, works):
    refusal = MESSAGES.error(400, "No.")
    sessions = [serve(working, model=MESSAGES.model)[1] for _ in range(3)]
    provider, late = serve(
        *[working] * 4, *[refusal] * 3, working if works else refusal, model=MESSAGES.model
    )
    for session in [late, *sessions, *sessions]:
        ask(session, MESSAGES)
    with ThreadPoolExecutor(2) as pool:
        faults = [*pool.map(fault_of, sessions[:2]), fault_of(sessions[2])]
    assert [fault is None for fault in faults] == [works] * 3
    assert len(controls(provider)) == sum(bool(each.traffic.control_usage) for each in sessions) == 1
    if works:
        provider.replies = [refusal]
        ask(late, MESSAGES)
        assert fault_of(late) and len(controls(provider)) == 2


def test_only_a_call_that_carries_the_work_on_is_a_recovery(serve):
    tools, outage = [{"name": "Bash"}], MESSAGES.stream(after_output=True)
    for named in (MESSAGES.model, "sonnet", None):
        provider, session = serve(working, working, outage, working, model=named)
        ask(session, MESSAGES, "claude-haiku-4-5")
        for _ in range(2):
            ask(session, MESSAGES, stream=True, tools=tools)
        ask(session, MESSAGES, "claude-haiku-4-5", tools=tools)
        ask(session, MESSAGES)
        assert session.provider_fault().transient
        ask(session, MESSAGES, tools=tools)
        assert (fault_of(session), controls(provider)) == (None, [])


@pytest.mark.parametrize(
    ("access", "asked", "expected"),
    [
        ({"model": "openai/m"}, "m-nope", "m"),
        ({"model": "openai/m"}, "openai/m-nope", "openai/m"),
        ({"model": "m[1m]"}, "m-2099-01-01", "m"),
        ({"model": "sonnet"}, "claude-sonnet-5-6", "claude-sonnet-5-6"),
        ({}, "its-own", "its-own"),
        ({"model": "claude-sonnet-4-5", "several_agents": True}, "gpt-5", "gpt-5"),
    ],
)
def test_the_control_names_the_runs_model_and_takes_nothing_else_from_the_agent(
    serve, access, asked, expected
):
    provider, session = serve(CHAT_COMPLETIONS.error(400, "No."), working, **access)
    session.post(CHAT, {"model": asked}, {"openai-beta": "nonsense"})
    session.settle()
    (sent,) = controls(provider)
    assert sent.body["model"] == expected and "openai-beta" not in sent.headers


def test_a_control_is_not_failed_by_its_own_token_limit_or_by_one_rate_limit(serve):
    chat = CHAT_COMPLETIONS
    replies = chat.error(400, "Too long."), chat.error(400, "Unknown field: max_completion_tokens")
    provider, session = serve(working, *replies, chat.error(429, "Slow down.", NOW), working)
    ask(session, chat)
    ask(session, chat)
    assert fault_of(session) is None
    assert [sent.body.get("max_completion_tokens") for sent in controls(provider)] == [16, None, None]


@pytest.mark.parametrize("recovers", [True, False])
def test_a_provider_that_hangs_is_to_blame_if_the_control_hangs_too(serve, monkeypatch, recovers):
    monkeypatch.setattr(blame, "SILENCE_SECONDS", 0)
    monkeypatch.setattr(control, "TIMEOUT_SECONDS", 60 if recovers else 0.1)
    released = threading.Event()

    def hang(_):
        released.wait()
        return Canned()

    provider, session = serve(hang, working if recovers else hang)
    with closing(session.connect()) as connection:
        connection.request("POST", CHAT, "{}")
        wait_for(lambda: provider.requests)
    fault = fault_of(session)
    released.set()
    assert fault is None if recovers else fault.transient


def test_a_server_that_is_down_is_the_providers_fault(serve):
    provider, session = serve()
    provider.__exit__()
    assert session.post(CHAT, {})[0] == 502
    assert "OPENAI_BASE_URL" in str(fault_of(session)) and session.traffic.retries == 3


def test_retry_after_in_each_form():
    forms = {"7": 7, "-1": 0, "Wed, 21 Oct 2015 07:28:00 GMT": 0, "soon": None, "": None}
    assert {text: Failure.of_response(429, "", {"retry-after": text}).retry_after for text in forms} == forms
    assert Failure.of_response(429, '{"error": {"details": [{"retryDelay": "12s"}]}}', {}).retry_after == 12
    assert Failure.of_event({"message": "Please try again in 1.5s."}, {}).retry_after == 1.5


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("status", "form"),
    [
        (407, "http://me:hunter2%40x@{}"),
        (407, "me:hunter2%40x@{}"),
        (403, "http://me:hunter2%40x@{}"),
        (502, "http://me:hunter2%40x@{}"),
        (407, "http://me:hunter2/x@{}"),
    ],
)
def test_the_password_of_the_hosts_proxy_stays_on_the_host(
    serve, monkeypatch, tmp_path, scheme, status, form
):
    def quote_the_login(request):
        return Canned(f"Not me:hunter2@x, {request.headers['proxy-authorization']}".encode(), status)

    with Provider(quote_the_login) as proxy:
        _, session = serve(recording=tmp_path)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(f"{scheme}_proxy", form.format(proxy.address))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{scheme}://provider.test/v1")
        proxy_for.cache_clear()
        seen = str(ask(session, CHAT_COMPLETIONS)) + str(fault := fault_of(session))
    assert bool(proxy.requests) == ("/x" not in form)
    assert fault and (status != 407 or "HTTPS_PROXY" in str(session.gateway.stopped_by))
    for secret in ("hunter2", b64encode(b"me:hunter2@x").decode()):
        assert secret not in seen and files_holding(tmp_path, secret) == []
