"""Holds what Bedrock and Vertex have in common: they serve Anthropic's API in a slightly different form."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace

from runner.gateway.calls import Call, ModelReply, error_body, objects_in

# The clouds refuse the newest features of the API. Claude Code leaves them out if it has this variable.
STABLE_FEATURES_ONLY = {"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"}
_FIRST_VERSION = "2023-06-01"
_MAX_WHOLE_BODY_BYTES = 1 << 16


def api_version(call: Call, name_of_first: str) -> str:
    """Returns the `anthropic_version` of a body. Each cloud has a name of its own for the first version."""
    version = call.headers.get("anthropic-version", _FIRST_VERSION)
    return name_of_first if version == _FIRST_VERSION else version


def with_plain_error(reply: ModelReply) -> ModelReply:
    """Returns a cloud's error in the shape that Anthropic's clients read, with the cloud's own words."""

    def rewrite(body: bytes) -> bytes:
        with suppress(ValueError, LookupError, TypeError):
            whole = objects_in(json.loads(body))[0]
            if whole.get("type") != "error":
                error = whole.get("error", whole)
                return error_body(reply.status, error["Message" if "Message" in error else "message"])
        return body

    return with_body_rewritten(reply, rewrite)


def with_body_rewritten(reply: ModelReply, rewrite: Callable[[bytes], bytes]) -> ModelReply:
    """Applies a change to a small body as a whole."""

    async def chunks() -> AsyncGenerator[bytes, None]:
        body = b""
        async with aclosing(reply.chunks):
            async for chunk in reply.chunks:
                body += chunk
                if len(body) > _MAX_WHOLE_BODY_BYTES:
                    break
        yield rewrite(body)

    return replace(reply, chunks=chunks())
