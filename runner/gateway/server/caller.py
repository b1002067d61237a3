"""Delivers a reply to the agent, also if the agent has given up on its call and sent it again."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from aiohttp import web

from runner.gateway.calls import Call, ModelReply

_RETURNED_HEADERS = ("request-id", "x-request-id", "retry-after", "retry-after-ms")


class Caller:
    """Holds the HTTP request that waits for the reply to one call.

    Most clients hang up on a provider that is silent for long, and send the same call again. The provider is
    still at work on the first, so the new request takes its place, and the call is paid for once.
    """

    def __init__(self, call: Call, request: web.BaseRequest) -> None:
        self.call = call
        self._request = request
        self._is_answering = False
        self._response: web.StreamResponse | None = None
        self._finished = asyncio.Event()

    @property
    def has_left(self) -> bool:
        return self._request.transport is None

    def has_given_up_on(self, call: Call) -> bool:
        is_waiting = self.has_left and not self._is_answering
        return is_waiting and (call.path, call.body) == (self.call.path, self.call.body)

    async def hand_over(self, request: web.BaseRequest) -> web.StreamResponse:
        """Makes another request get the reply. Raises ConnectionError if the call ends without one."""
        self._request = request
        await self._finished.wait()
        if self._response is None:
            raise ConnectionResetError
        return self._response

    async def send(self, reply: ModelReply, chunks: AsyncGenerator[bytes, None]) -> web.StreamResponse:
        self._is_answering = True
        self._response = await send_reply(self._request, reply, chunks)
        return self._response

    def finish(self) -> None:
        self._finished.set()


async def send_reply(
    request: web.BaseRequest, reply: ModelReply, chunks: AsyncGenerator[bytes, None]
) -> web.StreamResponse:
    """Streams a reply to the agent. It reads on even if the agent hangs up, because the usage comes last."""
    headers = {name: value for name, value in reply.headers.items() if name in _RETURNED_HEADERS}
    headers["content-type"] = reply.content_type
    if reply.status != 200:
        # The gateway has already made every retry that could help.
        headers["x-should-retry"] = "false"
    response = web.StreamResponse(status=reply.status, headers=headers)
    with suppress(ConnectionError):
        await response.prepare(request)
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk and request.transport:
                with suppress(ConnectionError):
                    await response.write(chunk)
    return response
