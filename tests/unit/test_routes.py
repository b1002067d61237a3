"""Tests each route against the service's own SDK: both call one local server, which must see the same."""

import json
import re
import sys
from contextlib import ExitStack

import anthropic
import openai
import pytest

from runner.errors import BadInput
from runner.gateway.gateway import Access, Gateway
from runner.gateway.model_api import choose_api
from runner.gateway.providers import PLACEHOLDER, PROVIDERS
from runner.gateway.replay import Replay
from runner.gateway.routes import ready_providers, split_route
from tests import clouds
from tests.provider import (
    CHAT,
    KEY,
    MESSAGES,
    Canned,
    Provider,
    Request,
    files_holding,
    local_session,
    working,
)

HELLO = [{"role": "user", "content": "Hello, \N{SNOWMAN}."}]
ON_BEDROCK = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc123"
# These describe the client or the connection, or differ from one second to the next.
INCIDENTAL = re.compile("x-stainless|user-agent|accept-encoding|connection|content-length|x-amz-date")


@pytest.fixture
def connect(monkeypatch):
    """Yields a function that sets the host's variables, and returns a session for a --model."""
    with ExitStack() as stack:
        gateway = stack.enter_context(Gateway())

        def start(model, env, **fields):
            for name, value in env.items():
                monkeypatch.setenv(name, value)
            route, name = split_route(model)
            providers = fields.pop("providers", None) or ready_providers(PROVIDERS, "the test", route)
            access = Access(providers=providers, model=name, route=route, **fields)
            return stack.enter_context(local_session(gateway, access))

        yield start


def agents_client(sdk, session):
    """Returns the plain client that an agent in a container has."""
    address = f"http://127.0.0.1:{session.ports[0]}"
    if sdk is openai:
        return openai.OpenAI(base_url=f"{address}/v1", api_key=PLACEHOLDER, organization="the-agents-own")
    return anthropic.Anthropic(base_url=address, api_key=PLACEHOLDER)


def seen(request):
    headers = {name: value for name, value in request.headers.items() if not INCIDENTAL.match(name)}
    # The mock has checked the signature, which covers the time.
    headers["authorization"] = headers.get("authorization", "").partition(", SignedHeaders")[0]
    return request.path, headers, request.body


def any_path(request):
    ending = re.search("(chat/completions|responses|messages)", request.path)[1]
    return working(Request(f"/v1/{ending}", request.headers, request.body))


def say(client, model):
    return client.messages.create(model=model, max_tokens=9, messages=HELLO).content[0].text


def stream(client, model):
    with client.messages.stream(model=model, max_tokens=9, messages=HELLO) as events:
        return events.get_final_text()


def say_with_betas(client, model):
    betas = ["context-1m-2025-08-07", "effort-2025-11-24"]
    return client.beta.messages.create(model=model, max_tokens=9, messages=HELLO, betas=betas).content[0].text


def count(client, model):
    return client.messages.count_tokens(model=model, messages=HELLO).input_tokens


def chat(client, model):
    return client.chat.completions.create(model=model, messages=HELLO).choices[0].message.content


def respond(client, model):
    return client.responses.create(model=model, input="Hello.").output_text


def assert_same_request(server, call, own_client, session, sdk, model):
    own_answer = call(own_client, model)
    own_request = server.requests[-1]
    assert call(agents_client(sdk, session), model) == own_answer
    assert server.requests[-1] is not own_request
    assert seen(server.requests[-1]) == seen(own_request)


@pytest.mark.parametrize("call", [say, stream, say_with_betas])
@pytest.mark.parametrize("login", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
def test_anthropic_gets_the_key_or_the_token_and_the_custom_headers(connect, call, login):
    with Provider(working) as server:
        env = {"ANTHROPIC_BASE_URL": f"http://{server.address}", login: KEY}
        session = connect("claude-haiku-4-5", env | {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: a b\nX-Cost:7"})
        assert_same_request(server, call, anthropic.Anthropic(), session, anthropic, "claude-haiku-4-5")
    assert server.requests[-1].headers["x-team"] == "a b"


@pytest.mark.parametrize("call", [chat, respond])
def test_openai_gets_the_hosts_organisation_and_project(connect, call):
    with Provider(working) as server:
        env = {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj_2", "OPENAI_CUSTOM_HEADERS": "X-Team: a"}
        session = connect("gpt-5", server.env | env)
        assert_same_request(server, call, openai.OpenAI(), session, openai, "gpt-5")
    assert server.requests[-1].headers["openai-organization"] == "org-1"


@pytest.mark.parametrize("ending", ["/v1", "/v1/", "/team/v1", "/"])
def test_an_anthropic_address_may_end_with_the_version(connect, ending):
    with Provider(any_path) as server:
        session = connect(
            "m", {"ANTHROPIC_BASE_URL": f"http://{server.address}{ending}", "ANTHROPIC_API_KEY": KEY}
        )
        session.post(MESSAGES, {"model": "m"})
    assert server.requests[0].path == ("/team" if "team" in ending else "") + MESSAGES


@pytest.mark.parametrize("call", [chat, respond])
@pytest.mark.parametrize("login", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
def test_azure_gets_what_its_sdk_sends(connect, call, login):
    with Provider(any_path) as server:
        env = {"AZURE_OPENAI_ENDPOINT": f"http://{server.address}/", login: KEY}
        session = connect("azure/my prod", env | {"OPENAI_API_VERSION": "2025-04-01-preview"})
        assert_same_request(server, call, openai.AzureOpenAI(), session, openai, "my prod")


@pytest.mark.parametrize(
    "ending", ["", "/openai/v1/", "/openai/deployments/a/chat/completions?api-version=1"]
)
def test_azure_without_a_version_is_called_through_its_v1_api(connect, ending):
    with Provider(any_path) as server:
        env = {"AZURE_OPENAI_ENDPOINT": f"http://{server.address}{ending}", "AZURE_OPENAI_AD_TOKEN": KEY}
        own = openai.OpenAI(base_url=f"http://{server.address}/openai/v1/", api_key=KEY)
        assert_same_request(server, respond, own, connect("azure/prod", env), openai, "prod")


@pytest.mark.parametrize(("sdk", "call"), [(openai, chat), (openai, respond), (anthropic, stream)])
@pytest.mark.parametrize(
    ("route", "address", "key", "path"),
    [
        ("openrouter", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", "/api/v1"),
        ("litellm", "LITELLM_PROXY_API_BASE", "LITELLM_PROXY_API_KEY", ""),
    ],
)
def test_a_router_gets_what_the_providers_sdk_sends(connect, sdk, call, route, address, key, path):
    with Provider(any_path) as server:
        session = connect(f"{route}/maker/m", {address: f"http://{server.address}{path}", key: KEY})
        root = f"http://{server.address}{path.removesuffix('/v1')}"
        own = openai.OpenAI(base_url=f"{root}/v1", api_key=KEY)
        if sdk is anthropic:
            own = anthropic.Anthropic(base_url=root, auth_token=KEY)
        assert_same_request(server, call, own, session, sdk, "maker/m")


def test_a_maker_that_the_agent_dropped_from_the_name_is_put_back(connect):
    with Provider(any_path) as server:
        env = {"OPENROUTER_BASE_URL": f"http://{server.address}", "OPENROUTER_API_KEY": KEY}
        connect("openrouter/anthropic/claude-haiku-4.5", env).post(MESSAGES, {"model": "claude-haiku-4.5"})
    assert server.requests[0].body["model"] == "anthropic/claude-haiku-4.5"


@pytest.mark.parametrize("call", [say, stream, say_with_betas, count])
@pytest.mark.parametrize("model", [ON_BEDROCK, PROFILE])
def test_bedrock_gets_what_its_sdk_sends_with_a_valid_signature(connect, call, model):
    with Provider(clouds.bedrock()) as server:
        session = connect(f"bedrock/{model}", clouds.aws_env(server))
        assert_same_request(server, call, anthropic.AnthropicBedrock(), session, anthropic, model)
    assert all(map(clouds.has_valid_signature, server.requests))


def test_bedrock_takes_an_api_key_in_place_of_a_signature(connect):
    with Provider(clouds.bedrock()) as server:
        env = {"ANTHROPIC_BEDROCK_BASE_URL": f"http://{server.address}", "AWS_DEFAULT_REGION": "eu-west-1"}
        session = connect(f"bedrock/{ON_BEDROCK}", env | {"AWS_BEARER_TOKEN_BEDROCK": KEY})
        assert_same_request(server, stream, anthropic.AnthropicBedrock(), session, anthropic, ON_BEDROCK)


@pytest.mark.parametrize("call", [say, stream, say_with_betas, count])
def test_vertex_gets_what_its_sdk_sends_with_a_token_that_is_fetched_once(connect, tmp_path, call):
    model = "claude-haiku-4-5@20251001"
    with Provider(clouds.vertex()) as server:
        session = connect(f"vertex/{model}", clouds.google_env(server, tmp_path))
        assert_same_request(
            server, call, anthropic.AnthropicVertex(project_id="made-up-project"), session, anthropic, model
        )
        call(agents_client(anthropic, session), model)
    assert [request.path for request in server.requests].count("/token") == 2


def test_the_first_version_of_the_api_has_each_clouds_own_name(connect, tmp_path):
    request = {"model": "m", "messages": []}, {"anthropic-version": "2023-06-01"}
    with Provider(clouds.bedrock()) as aws, Provider(clouds.vertex()) as google:
        connect("bedrock/m", clouds.aws_env(aws)).post(MESSAGES, *request)
        connect("vertex/m", clouds.google_env(google, tmp_path)).post(MESSAGES, *request)
    versions = [server.requests[-1].body["anthropic_version"] for server in (aws, google)]
    assert versions == ["bedrock-2023-05-31", "vertex-2023-10-16"]


@pytest.mark.parametrize("model", ["..", "../../guardrails", "a/b?c#d"])
def test_an_agents_model_name_cannot_lead_to_another_endpoint(connect, model):
    with Provider(Canned(status=400)) as server:
        connect("bedrock/m", clouds.aws_env(server)).post(MESSAGES, {"model": model})
    assert all(re.fullmatch(r"/model/(?!\.+/)[^/?#]+/invoke", each.path) for each in server.requests)


@pytest.mark.parametrize(("model", "price"), [(ON_BEDROCK, 1), (ON_BEDROCK.replace("global", "eu"), 1.1)])
def test_bedrock_is_metered_at_its_regions_price_and_replays_without_credentials(
    connect, tmp_path, monkeypatch, model, price
):
    with Provider(clouds.bedrock()) as server:
        session = connect(f"bedrock/{model}", clouds.aws_env(server), recording=tmp_path)
        stream(agents_client(anthropic, session), model)
    session.settle()
    usage = session.endpoint.usage
    assert (usage.input_tokens, usage.output_tokens, session.endpoint.model_changed) == (100, 10, False)
    assert usage.cost_usd == pytest.approx(price * (100 * 1 + 10 * 5) / 1e6)
    for name in clouds.aws_env(server):
        monkeypatch.delenv(name)
    fields = {"providers": ["anthropic"], "local_model": Replay(tmp_path), "is_replay": True}
    assert stream(agents_client(anthropic, connect(f"bedrock/{model}", {}, **fields)), model) == "OK."


@pytest.mark.parametrize(
    "failure",
    [
        Canned({"message": "Too many requests."}, 429, {"retry-after": "0"}),
        Canned({"message": "The model failed."}, 424, {"retry-after": "0"}),
        Canned(
            clouds.stream_message(
                {"message": "Slow"}, message_type="exception", exception_type="throttlingException"
            ),
            headers={"retry-after": "0"},
            kind=clouds.EVENT_STREAM,
        ),
        Canned(b"\0" * 40, kind=clouds.EVENT_STREAM),
    ],
    ids=["throttled", "model error", "throttled in the stream", "damaged stream"],
)
def test_a_passing_failure_of_bedrock_is_retried_with_a_new_signature(connect, failure):
    with Provider(failure, clouds.bedrock()) as server:
        session = connect(f"bedrock/{ON_BEDROCK}", clouds.aws_env(server))
        assert stream(agents_client(anthropic, session), ON_BEDROCK) == "OK."
    assert (session.traffic.retries, session.endpoint.usage.calls) == (1, 1)


def test_the_control_call_takes_the_same_route(connect):
    too_long = Canned({"message": "Input is too long."}, 400)
    with Provider(clouds.bedrock(), too_long, clouds.bedrock()) as server:
        session = connect(f"bedrock/{ON_BEDROCK}", clouds.aws_env(server))
        session.post(MESSAGES, {"model": ON_BEDROCK})
        _, body = session.post(MESSAGES, {"model": ON_BEDROCK})
        assert session.provider_fault() is None
    assert json.loads(body)["error"]["message"] == "Input is too long."
    assert len(server.requests) == 3 and clouds.has_valid_signature(server.requests[2])


def test_refused_credentials_stop_the_run_and_are_masked_where_they_are_quoted(connect, tmp_path):
    def quote_the_token(request):
        return Canned({"message": f"Bad: {request.headers['x-amz-security-token']}"}, 403)

    with Provider(quote_the_token) as server, pytest.raises(ConnectionError):
        session = connect("bedrock/m", clouds.aws_env(server), recording=tmp_path)
        session.post(MESSAGES, {"model": "m"})
    assert "bedrock refused the AWS credentials (403: Bad: [masked]" in str(session.gateway.stopped_by)
    assert files_holding(tmp_path, clouds.AWS_SESSION) == []


def test_a_login_that_google_refuses_stops_the_run_with_the_command_that_mends_it(connect, tmp_path):
    with Provider(Canned({"error": "invalid_grant"}, 400)) as server, pytest.raises(ConnectionError):
        session = connect("vertex/m", clouds.google_env(server, tmp_path))
        session.post(MESSAGES, {"model": "m"})
    assert re.search("invalid_grant.*gcloud auth application-default login", str(session.gateway.stopped_by))


def test_a_secret_in_a_custom_header_is_masked_in_a_reply(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: platform\\nX-Gateway-Auth: Bearer open-sesame")
    _, session = serve(lambda request: Canned(request.headers, 400))
    _, body = session.post(CHAT, {"model": "m"})
    assert b'"x-team": "platform"' in body and b"open-sesame" not in body


@pytest.mark.parametrize(("deployment", "has_changed"), [("prod", False), ("gpt-4o", True)])
def test_a_deployment_may_be_any_model_unless_it_has_a_models_name(connect, deployment, has_changed):
    reply = {"model": "gpt-5-2025-08-07", "choices": [], "usage": {"prompt_tokens": 1_000}}
    with Provider(Canned(reply)) as server:
        env = {"AZURE_OPENAI_ENDPOINT": f"http://{server.address}", "AZURE_OPENAI_API_KEY": KEY}
        session = connect(f"azure/{deployment}", env)
        session.post(CHAT, {"model": deployment})
    session.settle()
    assert (session.endpoint.model_changed, session.endpoint.usage.cost_usd) == (has_changed, 0.00125)


@pytest.mark.parametrize(
    ("route", "env", "advice"),
    [
        ("openrouter", {}, "export OPENROUTER_API_KEY="),
        ("litellm", {}, "export LITELLM_PROXY_API_BASE="),
        ("litellm", {"LITELLM_PROXY_API_BASE": "http://127.0.0.1:9"}, "export LITELLM_PROXY_API_KEY="),
        ("azure", {"AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:9"}, "export AZURE_OPENAI_API_KEY="),
        (
            "azure",
            {"AZURE_OPENAI_ENDPOINT": "my-resource", "AZURE_OPENAI_API_KEY": KEY},
            "plain HTTP address",
        ),
        ("bedrock", {}, "export AWS_REGION="),
        ("bedrock", {"AWS_REGION": "eu-west-1"}, "aws sso login"),
        ("bedrock", {"AWS_PROFILE": "nobody"}, r"\(nobody\) could not be found"),
        ("vertex", {}, "export CLOUD_ML_REGION="),
        (
            "vertex",
            {"CLOUD_ML_REGION": "global", "GOOGLE_APPLICATION_CREDENTIALS": "none.json"},
            "gcloud auth",
        ),
        (None, {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_CUSTOM_HEADERS": "X-Team=a"}, "Line 1 of ANTHROPIC_CUS"),
    ],
)
def test_what_a_route_lacks_is_told_with_its_mend(monkeypatch, route, env, advice):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=advice):
        ready_providers(PROVIDERS, "the agent", route)


@pytest.mark.parametrize(("route", "module"), [("bedrock", "botocore"), ("vertex", "google.auth.exceptions")])
def test_a_missing_extra_is_told_with_the_command_that_installs_it(monkeypatch, route, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BadInput, match=rf"pip install 'airlock-bench\[{route}\]'"):
        ready_providers(PROVIDERS, "the agent", route)


def test_an_agent_that_cannot_speak_a_routes_api_is_refused():
    with pytest.raises(BadInput, match="codex speaks the API of openai, which bedrock/ does not serve"):
        ready_providers(["openai"], "codex", "bedrock")


def test_a_users_own_server_gets_a_name_whole_although_it_starts_like_a_route(monkeypatch):
    assert split_route("vertex_ai/claude-x") == ("vertex", "claude-x")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    assert split_route("vertex_ai/claude-x") == (None, "vertex_ai/claude-x")


@pytest.mark.parametrize(
    ("model", "available", "expected"),
    [
        ("gpt-6.1-sol", PROVIDERS, ("responses", "gpt-6.1-sol")),
        ("openai/o3", PROVIDERS, ("responses", "o3")),
        ("gpt-4o", PROVIDERS, ("chat", "gpt-4o")),
        ("gpt-35-turbo", PROVIDERS, ("chat", "gpt-35-turbo")),
        ("gpt-oss-120b", PROVIDERS, ("chat", "gpt-oss-120b")),
        ("claude-x", PROVIDERS, ("messages", "claude-x")),
        ("claude-x", ["openai"], ("chat", "claude-x")),
        (ON_BEDROCK, ["anthropic"], ("messages", ON_BEDROCK)),
        ("openai/openai/x", PROVIDERS, ("chat", "openai/x")),
    ],
)
def test_a_models_name_chooses_among_the_apis_that_are_available(model, available, expected):
    assert choose_api(model, list(available)) == expected
