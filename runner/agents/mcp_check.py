"""Tests that a variant's MCP server starts. An agent would go on without it, and so spoil the experiment."""

import json
import secrets
import shlex

from runner.errors import Fault
from runner.sandbox.clock import Deadline
from runner.sandbox.protocols import Sandbox
from runner.text import one_line, tail

_SECONDS = 60
_GREETING = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "airlock", "version": "1"},
    },
}
# The server's stdin stays open until it has answered, since many end as soon as that closes.
_SCRIPT = """at=/tmp/airlock-mcp-{token}
{{ echo {greeting}; until [ -e $at.stop ]; do sleep 0.1; done; }} 2>/dev/null |
    {{ {command} >$at.out 2>$at.err; echo >$at.end; }} >/dev/null 2>&1 &
tenths=0
until grep -qs jsonrpc $at.out || [ -e $at.end ] || [ $tenths = {tenths} ]; do
    sleep 0.1; tenths=$((tenths + 1))
done
echo >$at.stop
grep -qs jsonrpc $at.out || {{ cat $at.err; exit 1; }}
"""


def require_answer(sandbox: Sandbox, name: str, command: list[str]) -> None:
    """Starts a server once, as the agent will. Raises a Fault unless it answers on its stdout."""
    script = _SCRIPT.format(
        token=secrets.token_hex(4),
        greeting=shlex.quote(json.dumps(_GREETING)),
        command=shlex.join(command),
        tenths=10 * _SECONDS,
    )
    done = sandbox.exec(script, Deadline(3 * _SECONDS), quick_exit=True)
    if done.code != 0:
        cause = one_line(tail(done.output, 200)) or "it gives no answer"
        raise Fault(
            "agent_start",
            f"the MCP server {name} does not start in the task's image ({cause}). "
            "Put its programs under `files`. If it downloads something, allow that with --network.",
        )
