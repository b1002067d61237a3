"""Tests whose fault a failed model call is, in each of the four protocols."""

import http.client
import json
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from tenacity import wait_none

from runner.gateway.gateway import PATIENCE_SECONDS
from runner.gateway.server import blame, control, retry
from runner.gateway.server.failures import ProviderFailure
from tests.provider import CHAT, KEY, Canned, Provider, files_holding, sse, working
from tests.provider_errors import PROTOCOLS
from tests.support import wait_for

MESSAGES, RESPONSES, CHAT_COMPLETIONS, GEMINI = PROTOCOLS
RETRY_NOW = {"retry-after": "0"}
HTML_PAGE = b"<!DOCTYPE html><style>p {color: red}</style><h1>Blocked by Acme &amp; Co</h1>"
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF", wait_none())
    monkeypatch.setattr(control, "DEFAULT_PAUSE_SECONDS", 0)


def ask(session, protocol, model=None, stream=False, **more):
    """Makes a call. Returns the status and the body, or None if the connection was cut."""
    path, body = protocol.call(model, stream)
    with suppress(http.client.HTTPException, ConnectionError):
        return session.post(path, body | more)


def fault_of(session):
    session.settle()
    return session.endpoint.fault


def control_requests(provider):
    return [request for request in provider.requests if control.PROMPT in json.dumps(request.body)]


def assert_error_that_stops_the_run(serve, protocol, refusal, words):
    provider, session = serve(working, refusal, model=protocol.model)
    assert [ask(session, protocol)[0] for _ in range(2)] == [200, refusal.status]
    fault = fault_of(session)
    assert words in str(fault) and not fault.transient
    assert session.gateway.stopped_by is fault
    assert (len(provider.requests), len(control_requests(provider))) == (3, 1)
    assert session.endpoint.usage.calls == 1 and session.endpoint.usage.cost_usd > 0


@each_protocol
@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "You have reached your specified API usage limits"),
        (400, "This organization has been disabled"),
        (400, "The header workspace-id is required"),
        (404, "This model is no longer served"),
        (403, "Region locked"),
    ],
)
def test_a_refusal_that_the_control_gets_too_is_an_error_and_stops_the_run(serve, protocol, status, message):
    assert_error_that_stops_the_run(serve, protocol, protocol.error(status, f"{message}."), message)


@each_protocol
@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (Canned(b"", 308, {"location": "https://new.test/v1?key=k"}), "redirected to https://new.test/v1"),
        (Canned(HTML_PAGE, 451, kind="text/html"), ": Blocked by Acme & Co."),
        (Canned(HTML_PAGE, kind="text/html"), "200 for"),
        (Canned({"fehler": ["Konto gesperrt"]}, 423), "Konto gesperrt"),
        (Canned({"ok": False, "detail": "tenant frozen"}), "tenant frozen"),
    ],
)
def test_a_refusal_in_no_providers_format_also_stops_the_run(serve, protocol, refusal, words):
    assert_error_that_stops_the_run(serve, protocol, refusal, words)


@each_protocol
@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_that_the_control_does_not_get_is_the_agents(serve, protocol, stream):
    forged = "prompt is too long: insufficient_quota, 429, monthly spend limit"
    refusal = protocol.stream(protocol.error_event(400, forged)) if stream else protocol.error(400, forged)
    provider, session = serve(working, refusal, working, model=protocol.model)
    ask(session, protocol)
    assert forged.encode() in ask(session, protocol, stream=stream)[1]
    assert (fault_of(session), session.gateway.stopped_by) == (None, None)
    (sent,) = control_requests(provider)
    assert protocol.model in sent.path + json.dumps(sent.body) and "Work." not in json.dumps(sent.body)
    own = session.endpoint.usage
    apart = session.traffic.control_usage
    assert (own.calls, own.input_tokens, apart.calls, apart.input_tokens) == (1, 100, 1, 100)
    assert session.gateway.spent == pytest.approx(own.cost_usd + apart.cost_usd)


@each_protocol
def test_a_page_in_the_place_of_a_reply_is_an_error_though_the_control_is_answered(serve, protocol):
    _, session = serve(working, Canned(HTML_PAGE, kind="text/html"), working, model=protocol.model)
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
    assert (fault_of(session), session.gateway.stopped_by, len(control_requests(provider))) == (None, None, 1)


@each_protocol
def test_a_trial_whose_every_call_was_refused_is_an_error_though_the_control_is_answered(serve, protocol):
    _, session = serve(protocol.error(400, "Unknown field: effort."), working, model=protocol.model)
    ask(session, protocol)
    assert "Unknown field: effort" in str(fault_of(session))
    assert session.gateway.stopped_by is None


@each_protocol
@pytest.mark.parametrize("status", [408, 429, 500])
@pytest.mark.parametrize("in_stream", [False, True])
def test_an_outage_is_retried_and_is_an_error_with_no_control(serve, protocol, status, in_stream):
    if in_stream:
        failure = protocol.stream(protocol.error_event(status, "Come back soon."))
    else:
        failure = protocol.error(status, "Come back soon.")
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
        protocol.error(402, "Too much is in flight.", RETRY_NOW),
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
@pytest.mark.parametrize("ending", ["error event", "early end", "cut connection"])
def test_a_stream_that_fails_after_its_output_is_an_error_and_the_cost_stays_known(serve, protocol, ending):
    tails = {"error event": [protocol.error_event(500, "Sorry.")], "early end": [], "cut connection": [None]}
    provider, session = serve(
        working, protocol.stream(*tails[ending], after_output=True), model=protocol.model
    )
    for _ in range(2):
        ask(session, protocol, stream=True)
    assert fault_of(session).transient and len(provider.requests) == 2
    assert session.endpoint.usage.cost_usd > 0


def _google_quota(quota):
    details = [{"violations": [{"quotaId": f"GenerateRequests{quota}PerProject"}]}, {"retryDelay": "0s"}]
    body = GEMINI.error_body(429, "You exceeded your current quota, please check your plan and billing.")
    return Canned({"error": body["error"] | {"details": details}}, 429)


def _anthropic_detail(code):
    body = MESSAGES.error_body(429, "Not now.")
    return Canned(body | {"error": body["error"] | {"details": {"error_code": code}}}, 429, RETRY_NOW)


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
        (CHAT_COMPLETIONS, CHAT_COMPLETIONS.error(429, "Limit on tokens per day (TPD).", RETRY_NOW), "TPD"),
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
    session.gateway.provider_state("gemini", is_real=True).limited_since -= PATIENCE_SECONDS
    assert ask(session, GEMINI) is None
    assert "Zu viele Anfragen" in str(session.gateway.stopped_by)


def test_a_copy_of_the_agents_request_in_an_error_stops_nothing(serve):
    echo = Canned({"detail": [{"type": "missing", "input": {"type": "insufficient_quota"}}]}, 422)
    _, session = serve(working, echo, working)
    assert [ask(session, CHAT_COMPLETIONS)[0] for _ in range(2)] == [200, 422]
    assert (fault_of(session), session.gateway.stopped_by) == (None, None)


@pytest.mark.parametrize("control_works", [True, False])
def test_one_control_serves_the_trials_that_fail_together(serve, control_works):
    refusal = MESSAGES.error(400, "No.")
    sessions = [serve(model=MESSAGES.model)[1] for _ in range(3)]
    provider, _ = serve(*[working] * 3, *[refusal] * 3, working if control_works else refusal)
    for session in sessions * 2:
        ask(session, MESSAGES)
    # Two trials end at once, and the third after the control has ended.
    with ThreadPoolExecutor(2) as pool:
        faults = [*pool.map(fault_of, sessions[:2]), fault_of(sessions[2])]
    assert [fault is None for fault in faults] == [control_works] * 3
    assert len(control_requests(provider)) == 1
    assert sum(bool(session.traffic.control_usage) for session in sessions) == 1


def test_a_failure_after_an_answered_control_gets_a_new_control(serve):
    refusal = MESSAGES.error(400, "No.")
    _, early = serve(model=MESSAGES.model)
    provider, late = serve(working, working, refusal, working, refusal, model=MESSAGES.model)
    for session in (late, early, early):
        ask(session, MESSAGES)
    assert fault_of(early) is None
    ask(late, MESSAGES)
    assert fault_of(late) and len(control_requests(provider)) == 2


@pytest.mark.parametrize("named", [MESSAGES.model, "sonnet", None])
def test_only_a_call_that_carries_the_work_on_is_a_recovery(serve, named):
    tools = [{"name": "Bash"}]
    outage = MESSAGES.stream(after_output=True)
    provider, session = serve(working, working, outage, working, model=named)
    ask(session, MESSAGES, "claude-haiku-4-5")
    for _ in range(2):
        ask(session, MESSAGES, stream=True, tools=tools)

    # Neither a side model nor a call without tools carries the work on.
    ask(session, MESSAGES, "claude-haiku-4-5", tools=tools)
    ask(session, MESSAGES)
    assert session.provider_fault().transient

    ask(session, MESSAGES, tools=tools)
    assert (fault_of(session), control_requests(provider)) == (None, [])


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
    (sent,) = control_requests(provider)
    assert sent.body["model"] == expected and "openai-beta" not in sent.headers


def test_a_control_is_not_failed_by_its_own_token_limit_or_by_one_rate_limit(serve):
    chat = CHAT_COMPLETIONS
    replies = chat.error(400, "Too long."), chat.error(400, "Unknown field: max_completion_tokens")
    provider, session = serve(working, *replies, chat.error(429, "Slow down.", RETRY_NOW), working)
    ask(session, chat)
    ask(session, chat)
    assert fault_of(session) is None
    assert [sent.body.get("max_completion_tokens") for sent in control_requests(provider)] == [16, None, None]


@pytest.mark.parametrize("recovers", [True, False])
def test_a_provider_that_hangs_is_to_blame_if_the_control_hangs_too(serve, monkeypatch, recovers):
    monkeypatch.setattr(blame, "SILENCE_SECONDS", 0)
    monkeypatch.setattr("runner.gateway.session.GRACE_SECONDS", 0)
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
    if recovers:
        assert fault is None
    else:
        assert fault.transient


def test_a_server_that_is_down_is_the_providers_fault(serve):
    provider, session = serve()
    provider.stop()
    assert session.post(CHAT, {})[0] == 502
    assert "OPENAI_BASE_URL" in str(fault_of(session)) and session.traffic.retries == 3


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("-1", 0), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None), ("", None)],
)
def test_the_time_to_wait_is_read_from_the_header(header, seconds):
    assert ProviderFailure.from_response(429, "", {"retry-after": header}).retry_after == seconds


@pytest.mark.parametrize(
    ("error", "seconds"),
    [({"details": [{"retryDelay": "12s"}]}, 12), ({"message": "Please try again in 1.5s."}, 1.5)],
)
def test_the_time_to_wait_is_read_from_the_body(error, seconds):
    assert ProviderFailure.from_event(error, {}).retry_after == seconds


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
        reply = ask(session, CHAT_COMPLETIONS)
        fault = fault_of(session)
    is_well_formed = "/x" not in form
    assert bool(proxy.requests) == is_well_formed
    assert fault
    if status == 407:
        assert "HTTPS_PROXY" in str(session.gateway.stopped_by)
    seen = f"{reply} {fault}"
    for secret in ("hunter2", b64encode(b"me:hunter2@x").decode()):
        assert secret not in seen and files_holding(tmp_path, secret) == []
