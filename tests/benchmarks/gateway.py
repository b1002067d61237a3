"""Measures the time that the gateway adds to a container's call, and its memory as a reply grows."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import chain, repeat
from pathlib import Path

from tests.provider import Canned, Provider
from tests.support import Airlock

CALLS = 200
USAGE = b'data: {"usage": {"input_tokens": 1000, "output_tokens": 100}, "type": "message_stop"}\n\n'
DELTA = b'data: {"type": "content_block_delta", "delta": {"text": "%s"}}\n\n' % (b"word " * 190)
MEGABYTE = DELTA * ((1 << 20) // len(DELTA))
# This program takes the number of calls and the kilobytes in a request, and prints each call's seconds.
CLIENT = """\
import http.client, json, os, sys, time
calls, kilobytes = map(int, sys.argv[1:])
messages = [{"role": "user", "content": f"{n} " + "word " * 200} for n in range(kilobytes)]
if os.environ["SHAPE"] == "tool calls":
    for n in range(0, kilobytes - 1, 2):
        call = {"type": "tool_use", "id": f"t{n}", "name": "Bash", "input": {"command": "ls"}}
        result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": 'a "line" of some code\\n' * 66}
        messages[n] = {"role": "assistant", "content": [{"type": "text", "text": "word " * 20}, call]}
        messages[n + 1] = {"role": "user", "content": [result]}
body = json.dumps({"model": "claude-sonnet-4-5", "stream": True, "messages": messages}).encode()
connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
seconds = []
for _ in range(calls):
    began = time.perf_counter()
    connection.request("POST", "/v1/messages", body)
    response = connection.getresponse()
    while response.read(1 << 16):
        pass
    assert response.status == 200
    seconds.append(round(time.perf_counter() - began, 5))
print(json.dumps(seconds))
"""


def through_gateway(provider, calls, kilobytes, shape="text"):
    """Returns the median call's seconds, and the resource usage of Airlock's process."""
    with tempfile.TemporaryDirectory() as scratch:
        airlock = Airlock(Path(scratch), provider.env)
        agent = f'--agent-cmd=python3 -c "$CLIENT" {calls} {kilobytes} && touch done.txt'
        process = airlock.start(
            "run",
            airlock.task(),
            agent,
            "--gateway",
            f"--env=CLIENT={CLIENT}",
            f"--env=SHAPE={shape}",
            stdout=subprocess.DEVNULL,
        )
        _, status, used = os.wait4(process.pid, 0)
        assert status == 0, process.stderr.read()
        (trial,) = airlock.trials()
        assert trial["usage"]["output_tokens"] == 100 * calls
        return statistics.median(json.loads(trial.text())), used


def direct(provider, calls, kilobytes, shape="text"):
    """Returns the median call's seconds with no gateway in between."""
    command = [sys.executable, "-c", CLIENT, str(calls), str(kilobytes)]
    return statistics.median(
        json.loads(subprocess.check_output(command, env=provider.env | {"SHAPE": shape}))
    )


def main():
    # Memory is measured first, since a child's peak memory starts from this process's, which keeps growing.
    for size in (1, 256):
        with Provider(Canned(chain(repeat(MEGABYTE, size), [USAGE]), kind="text/event-stream")) as provider:
            _, used = through_gateway(provider, 1, 1)
        print(f"A reply of {size} MB: {used.ru_maxrss / 1024:.0f} MB at the peak", flush=True)
    for kilobytes, shape in ((1, "text"), (100, "text"), (400, "text"), (400, "tool calls")):
        with Provider(Canned([DELTA * 4, USAGE], kind="text/event-stream")) as provider:
            seconds, _ = through_gateway(provider, CALLS, kilobytes, shape)
            added = seconds - direct(provider, CALLS, kilobytes, shape)
        load = os.getloadavg()[0]
        print(
            f"{kilobytes} kB of {shape}: {added * 1000:.1f} ms added at the median (load {load:.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
