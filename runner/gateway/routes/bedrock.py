"""Reaches Claude on Amazon Bedrock. botocore finds the credentials, signs each call and splits the stream."""

import asyncio
import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from runner.errors import BadInput
from runner.gateway.calls import Call, JsonObject, ModelReply, error_body, objects_in, to_json
from runner.gateway.routes.base import (
    CredentialError,
    HttpRequest,
    Route,
    joined_url,
    json_request,
    path_segment,
    variable,
)
from runner.gateway.routes.claude_clouds import (
    STABLE_FEATURES_ONLY,
    api_version,
    with_body_rewritten,
    with_plain_error,
)
from runner.host_proxy import proxy_addresses
from runner.text import one_line

_TOKEN_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
_LOG_IN = f"Run `aws sso login` or `aws configure`, or export AWS_PROFILE or {_TOKEN_VARIABLE}."
# Bedrock counts the tokens of a whole request, which must have a limit that leaves room for its thinking.
_LIMIT_WHEN_COUNTING = 1024
# Bedrock's status for an error of the model, which another attempt may not meet.
_MODEL_FAILED = 424
_STATUS_BY_EXCEPTION = {
    "throttlingException": 429,
    "validationException": 400,
    "modelTimeoutException": 408,
    "serviceUnavailableException": 503,
}


class Bedrock(Route):
    """Calls InvokeModel with a Bedrock API key, or signed with the credentials that AWS's tools find."""

    name = "bedrock"
    providers = ("anthropic",)
    url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    key_variables = (_TOKEN_VARIABLE, "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    example_model = "global.anthropic.claude-sonnet-5-6"
    seller = "aws"

    @property
    def url(self) -> str:
        own = variable(self.url_variable) or variable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
        return own or f"https://bedrock-runtime.{_region()}.amazonaws.com"

    @property
    def credential_name(self) -> str:
        return _TOKEN_VARIABLE if variable(_TOKEN_VARIABLE) else "the AWS credentials"

    def is_alias(self, model: str) -> bool:
        return model.startswith("arn:")

    def container_env(self, model: str) -> dict[str, str]:
        # Claude Code's side calls would use names that Bedrock does not know.
        families = ("HAIKU", "SONNET", "OPUS")
        return STABLE_FEATURES_ONLY | {f"ANTHROPIC_DEFAULT_{family}_MODEL": model for family in families}

    def check(self) -> None:
        if not find_spec("botocore"):
            raise BadInput("bedrock/ needs botocore. Run: pip install 'airlock-bench[bedrock]'")
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            if not re.fullmatch(r"[a-z0-9-]+", _region()):
                raise BadInput("bedrock/ needs a region. Run, for example: export AWS_REGION=us-east-1")
            if not variable(_TOKEN_VARIABLE) and _session().get_credentials() is None:
                raise BadInput(f"bedrock/ found no AWS credentials. {_LOG_IN}")
        except (BotoCoreError, ClientError) as error:
            raise BadInput(f"bedrock/ cannot read the AWS settings ({error}). {_LOG_IN}") from None
        self.check_settings()

    async def request(self, call: Call) -> HttpRequest:
        action = "invoke-with-response-stream" if call.streams else "invoke"
        if call.only_counts_tokens:
            action = "count-tokens"
        url = joined_url(self.url, f"/model/{path_segment(call.model, safe=':')}/{action}")
        request = json_request(call, url, {}, {"accept": "application/json"})
        request.headers.pop("anthropic-version", None)
        request.body = to_json(_body_for(call, request.headers.pop("anthropic-beta", "")))
        if token := variable(_TOKEN_VARIABLE):
            request.headers["authorization"] = f"Bearer {token}"
            request.secrets.append(token)
        else:
            # Renewing the credentials may call AWS.
            await asyncio.to_thread(_sign, request)
        return request

    def plain_reply(self, call: Call, reply: ModelReply) -> ModelReply:
        if reply.status != 200:
            return with_plain_error(replace(reply, status=502) if reply.status == _MODEL_FAILED else reply)
        if call.only_counts_tokens:
            return with_body_rewritten(reply, lambda body: body.replace(b'"inputTokens"', b'"input_tokens"'))
        if "vnd.amazon.eventstream" in reply.content_type:
            return replace(reply, content_type="text/event-stream", chunks=_server_sent_events(reply.chunks))
        return reply


def _body_for(call: Call, beta_header: str) -> JsonObject:
    body = {key: value for key, value in call.body.items() if key not in ("model", "stream")}
    body["anthropic_version"] = api_version(call, "bedrock-2023-05-31")
    # Bedrock refuses a beta that it does not know, such as the one by which Claude Code names itself.
    named = (beta.strip() for beta in beta_header.split(","))
    if betas := [beta for beta in dict.fromkeys(named) if beta and not beta.startswith("claude-code-")]:
        body["anthropic_beta"] = betas
    if not call.only_counts_tokens:
        return body
    budgets = [thinking.get("budget_tokens") for thinking in objects_in(body.get("thinking"))]
    limit = max([_LIMIT_WHEN_COUNTING, *(budget + 1 for budget in budgets if isinstance(budget, int))])
    return {"input": {"invokeModel": {"body": b64encode(to_json({"max_tokens": limit} | body)).decode()}}}


def _session() -> Any:
    return _session_for(frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))


@lru_cache(1)
def _session_for(_variables: frozenset[tuple[str, str]]) -> Any:
    """A session keeps its credentials and renews them, so there is one while the variables stay the same."""
    from botocore.config import Config
    from botocore.session import Session

    session = Session()
    session.set_default_client_config(Config(proxies=proxy_addresses() or None))
    return session


def _region() -> str:
    return variable("AWS_REGION") or _session().get_config_variable("region") or ""


def _sign(request: HttpRequest) -> None:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

    try:
        credentials = _session().get_credentials().get_frozen_credentials()
    except (BotoCoreError, ClientError, RuntimeError) as error:
        is_transient = isinstance(error, ConnectionError | HTTPClientError)
        raise CredentialError(f"{one_line(str(error))} {_LOG_IN}", is_transient=is_transient) from None
    signed = AWSRequest("POST", request.url, request.headers, request.body)
    SigV4Auth(credentials, "bedrock", _region()).add_auth(signed)
    request.headers = {name.lower(): value for name, value in signed.headers.items()}
    request.secrets += [credentials.secret_key, credentials.token or ""]


async def _server_sent_events(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """Unpacks Amazon's binary event stream. Raises ConnectionError if it is damaged."""
    from botocore.eventstream import EventStreamBuffer, ParserError

    messages = EventStreamBuffer()
    async with aclosing(chunks):
        async for chunk in chunks:
            messages.add_data(chunk)
            try:
                for message in messages:
                    yield _server_sent_event(message.headers, message.payload)
            except (ParserError, ValueError, LookupError, TypeError):
                raise ConnectionResetError from None


def _server_sent_event(headers: JsonObject, payload: bytes) -> bytes:
    if headers.get(":message-type") != "event":
        kind = headers.get(":exception-type") or headers.get(":error-code", "")
        words = json.loads(payload or b"{}").get("message") or headers.get(":error-message") or kind
        return b"event: error\ndata: %s\n\n" % error_body(_STATUS_BY_EXCEPTION.get(kind, 500), words)
    if headers.get(":event-type") != "chunk":
        return b""
    event = json.loads(b64decode(json.loads(payload)["bytes"]))
    event.pop("amazon-bedrock-invocationMetrics", None)
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), to_json(event)) if "type" in event else b""
