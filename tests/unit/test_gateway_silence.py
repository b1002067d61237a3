"""Tests an agent that gives up on a silent provider, and sends its call again."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from runner.gateway.recording import read_exchanges
from tests.provider import MESSAGES, PAID, SONNET
from tests.support import wait_for


@pytest.mark.parametrize(
    ("hangs_up", "second", "calls"),
    [(True, SONNET, 1), (True, SONNET | {"system": "Another."}, 2), (False, SONNET, 2)],
    ids=["the same call", "another call", "two at once"],
)
def test_a_call_that_is_sent_again_gets_the_first_ones_reply(serve, tmp_path, hangs_up, second, calls):
    may_answer = threading.Event()
    provider, session = serve(lambda _: may_answer.wait() and PAID, recording=tmp_path)
    with closing(session.connect()) as first, ThreadPoolExecutor() as pool:
        first.request("POST", MESSAGES, json.dumps(SONNET))
        wait_for(lambda: provider.requests)
        (caller,) = session.endpoint._callers
        if hangs_up:
            first.close()
            wait_for(lambda: caller.has_left)
        reply = pool.submit(session.post, MESSAGES, second)
        wait_for(lambda: len(provider.requests) == 2 or (hangs_up and not caller.has_left))
        may_answer.set()
        assert reply.result() == (200, PAID.pieces()[0])
    session.settle()
    assert (
        len(provider.requests) == session.endpoint.usage.calls == len(list(read_exchanges(tmp_path))) == calls
    )
