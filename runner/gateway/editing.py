"""Asks the provider for the usage that it would not otherwise report, without the agent noticing."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from runner.gateway.calls import Call, mappings

_USAGE_ONLY = re.compile(rb'data:(?=.*"choices":\s*\[\s*\])(?=.*"usage":\s*\{)')
_LONGEST_HELD_LINE = 1 << 16


def ask_for_usage(call: Call) -> bool:
    """True if the reply will hold a chunk that the agent did not ask for."""
    # A background response reports its usage to a later request, which is not forwarded.
    call.body.pop("background", None)
    options = next(iter(mappings(call.body.get("stream_options"))), {})
    if call.protocol != "chat" or not call.streams or options.get("include_usage"):
        return False
    call.body["stream_options"] = options | {"include_usage": True}
    return True


async def without_usage_chunk(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """That chunk has no choices, which breaks clients that do not expect it."""
    held = b""
    async with aclosing(chunks):
        async for chunk in chunks:
            *lines, held = (held + chunk).split(b"\n")
            yield b"".join(line + b"\n" for line in lines if not _USAGE_ONLY.match(line))
            if len(held) > _LONGEST_HELD_LINE:
                yield held
                held = b""
    yield held
