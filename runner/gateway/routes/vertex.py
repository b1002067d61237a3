"""Reaches Claude on Google's Vertex AI. google-auth finds the credentials, and renews their token."""

import asyncio
import os
import re
import threading
from functools import lru_cache
from typing import Any

from runner.errors import BadInput
from runner.gateway.calls import Call, ModelReply
from runner.gateway.routes.base import (
    CredentialError,
    HttpRequest,
    Route,
    joined_url,
    json_request,
    path_segment,
    variable,
)
from runner.gateway.routes.claude_clouds import STABLE_FEATURES_ONLY, api_version, with_plain_error
from runner.text import one_line

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_LOG_IN = "Run `gcloud auth application-default login`, or export GOOGLE_APPLICATION_CREDENTIALS."
_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}
# Calls that find the token expired together renew it once.
_RENEWING = threading.Lock()


class Vertex(Route):
    """Calls rawPredict with the host's application default credentials."""

    name = "vertex"
    providers = ("anthropic",)
    url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    key_variables = ()
    example_model = "claude-sonnet-5-6"
    seller = "google"

    @property
    def url(self) -> str:
        region = variable("CLOUD_ML_REGION")
        host = _HOSTS.get(region, f"{region}-aiplatform.googleapis.com")
        return variable(self.url_variable) or f"https://{host}/v1"

    @property
    def credential_name(self) -> str:
        return "the Google credentials"

    def container_env(self, model: str) -> dict[str, str]:
        return STABLE_FEATURES_ONLY

    def check(self) -> None:
        try:
            from google.auth.exceptions import GoogleAuthError
        except ImportError:
            raise BadInput("vertex/ needs google-auth. Run: pip install 'airlock-bench[vertex]'") from None
        if not re.fullmatch(r"[a-z0-9-]+", variable("CLOUD_ML_REGION")):
            raise BadInput("vertex/ needs a region. Run, for example: export CLOUD_ML_REGION=global")
        try:
            project = _project()
        except GoogleAuthError as error:
            raise BadInput(
                f"vertex/ has no Google credentials ({one_line(error.args[0])}). {_LOG_IN}"
            ) from None
        if not project:
            raise BadInput("vertex/ needs a project. Run: export ANTHROPIC_VERTEX_PROJECT_ID=...")
        self.check_settings()

    async def request(self, call: Call) -> HttpRequest:
        body = call.body | {"anthropic_version": api_version(call, "vertex-2023-10-16")}
        if call.only_counts_tokens:
            target = "count-tokens:rawPredict"
        else:
            action = "streamRawPredict" if call.streams else "rawPredict"
            target = f"{path_segment(call.model, safe='@')}:{action}"
            body.pop("model")
        place = f"/projects/{path_segment(_project(), safe=':')}/locations/{variable('CLOUD_ML_REGION')}"
        login = await asyncio.to_thread(_login_headers)
        url = joined_url(self.url, f"{place}/publishers/anthropic/models/{target}")
        request = json_request(call, url, body, login)
        request.headers.pop("anthropic-version", None)
        request.secrets.append(login["authorization"].removeprefix("Bearer "))
        return request

    def plain_reply(self, call: Call, reply: ModelReply) -> ModelReply:
        return reply if reply.status == 200 else with_plain_error(reply)


def _project() -> str:
    _, own_project = _credentials()
    return variable("ANTHROPIC_VERTEX_PROJECT_ID") or own_project or ""


def _credentials() -> tuple[Any, str | None]:
    prefixes = ("GOOGLE_", "CLOUDSDK_")
    return _credentials_for(frozenset(item for item in os.environ.items() if item[0].startswith(prefixes)))


@lru_cache(1)
def _credentials_for(_variables: frozenset[tuple[str, str]]) -> tuple[Any, str | None]:
    """The credentials keep their token, so they are loaded once while the variables stay the same."""
    import google.auth

    credentials, project = google.auth.default(scopes=[_SCOPE])
    return credentials, project


def _login_headers() -> dict[str, str]:
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.auth.transport.requests import Request

    credentials, _ = _credentials()
    headers: dict[str, str] = {}
    try:
        with _RENEWING:
            if not credentials.valid:
                credentials.refresh(Request())
            credentials.apply(headers)
    except GoogleAuthError as error:
        is_transient = error.retryable or isinstance(error, TransportError)
        message = f"{one_line(str(error.args[0]))}. {_LOG_IN}"
        raise CredentialError(message, is_transient=is_transient) from None
    return headers
