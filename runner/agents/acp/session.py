"""Runs an ACP program for one prompt. The command runs on the trial's thread, and the client on another."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from acp import RequestError
from pydantic import ValidationError

from runner.agents.acp.client import Client, SessionRequest, Transport, Unsupported
from runner.agents.acp.updates import UpdateParser
from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.parsers import as_text
from runner.agents.spec import AgentSpec
from runner.errors import Fault, Interrupted
from runner.results import Event, Stop
from runner.sandbox.clock import Deadline
from runner.sandbox.model import STDOUT, ExecResult, Pipe, Sink
from runner.sandbox.protocols import Sandbox
from runner.text import one_line, tail

# A program gets this long to open its session, and this long to exit once its stdin has closed.
OPENING_SECONDS = 180
EXIT_SECONDS = 1
_UNFINISHED = "it exited before its turn was over"
_STOPS: dict[str, Stop] = {"end_turn": "exited", "refusal": "exited", "max_turn_requests": "iterations"}

# Runs a command with this stdin, and gives its output to the sink.
Execute = Callable[[str, Pipe, Sink], ExecResult]


def run_session(
    context: AgentContext,
    program: AgentSpec,
    prompt: str | None,
    workdir: str | None,
    variables: Mapping[str, str],
    execute: Execute,
    log: Sink,
) -> AgentOutcome:
    """Does what `AgentContext.run` promises, for a program that speaks the protocol."""
    spec, env = context.task.spec, {**context.sandbox.env, **variables}
    servers = {server.name: server for server in (*spec.mcp_servers, *program.variant_servers)}
    request = SessionRequest(
        workdir=workdir or context.task_image.layout.workdir,
        prompt=(spec.prompt if prompt is None else prompt) + context.prompt_addition,
        model=env.get("AIRLOCK_MODEL", ""),
        mcp=context.tools.mcp,
        servers=list(servers.values()) if program.gets_servers_by_protocol else [],
        env=env,
    )
    is_first_command = not context.deadline.has_run
    session = _Session(context.sandbox, context.deadline, request, context.events)
    done = session.run(program.command, execute, log)
    # Once an agent has worked in the sandbox, it may have broken its own start.
    if is_first_command and (fault := session.start_fault(program.title, done)):
        raise fault
    return context.outcome(done, session.parser.final_message, session.parser.stop)


class _Session:
    """Starts a program, gives it the prompt, and ends it when its turn is over."""

    def __init__(
        self, sandbox: Sandbox, deadline: Deadline, request: SessionRequest, emit: Callable[[Event], None]
    ) -> None:
        self._sandbox = sandbox
        self._deadline = deadline
        self._request = request
        self._stdin = Pipe()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._transport = Transport(self._runner.get_loop(), self._stdin)
        self.parser = UpdateParser(emit, self._transport.deliver)
        self._first_line = b""
        self._has_exited = threading.Event()
        self._is_being_ended = False
        self._has_prompt = False
        self._stop_reason: str | None = None
        self._complaint = ""
        # An error of Airlock's own must not look like a crash of the program.
        self._own_error: Exception | None = None

    def run(self, command: str, execute: Execute, log: Sink) -> ExecResult:
        """Returns when the program has ended. `parser` then has its final message, and why it stopped."""

        def receive(channel: int, data: bytes) -> None:
            # The outer shell would report the kill, which is no news.
            if self._is_being_ended:
                return
            if channel == STDOUT and not self._first_line.endswith(b"\n"):
                line, end, data = data.partition(b"\n")
                self._first_line += line + end
            log(channel, data)
            if channel == STDOUT:
                self.parser.feed(data)

        client = threading.Thread(target=self._run_client, daemon=True)
        client.start()
        try:
            # The shell prints its own id first, by which it can be ended.
            done = execute(f"echo $$\n{command}", self._stdin, receive)
        finally:
            self._has_exited.set()
            self._transport.end()
            client.join()
        if self._own_error:
            raise self._own_error
        self.parser.finish()
        if self._stop_reason in _STOPS:
            self.parser.stop = _STOPS[self._stop_reason]
            # How the program takes the end of its stdin says nothing about its work.
            done.code = 0
        elif not self._sandbox.halted:
            why = self._stop_reason or self._complaint
            self.parser.fail(why or _UNFINISHED)
            # The last line of stderr becomes the trial's reason.
            if why or not done.stderr.strip():
                done.stderr += f"\n{why or _UNFINISHED}".encode()
        return done

    def start_fault(self, name: str, done: ExecResult) -> Fault | None:
        """Returns a Fault if the program ended before it was given the prompt, and no limit ended it."""
        if self._has_prompt or self._sandbox.halted:
            return None
        cause = self._complaint or one_line(tail(bytes(done.stderr), 300), 300)
        return Fault(
            "agent_start",
            f"{name} opened no ACP session ({cause}). Check that its command speaks the protocol on stdin "
            "and stdout, and needs no login. Then start a new run.",
        )

    def _run_client(self) -> None:
        with self._runner:
            self._runner.run(self._converse())
        with self._deadline.paused(), suppress(Fault, Interrupted):
            if not self._has_exited.wait(EXIT_SECONDS) and self._first_line.strip().isdigit():
                self._is_being_ended = True
                # Only the shell is ended, since checks may need a server that the program has started.
                self._sandbox.exec(f"kill -KILL {int(self._first_line)}", Deadline(OPENING_SECONDS))

    async def _converse(self) -> None:
        client = Client(self._transport, self._request)
        try:
            await asyncio.wait_for(client.open_session(), OPENING_SECONDS)
            self._has_prompt = True
            self._stop_reason = await client.prompt()
        except RequestError as error:
            self._complaint = one_line(f"{error} {as_text(error.data)}", 300)
        except Unsupported as error:
            self._complaint = str(error)
        except ValidationError as error:
            self._complaint = one_line(f"its {error.title} is malformed: {error.errors()[0]['msg']}")
        except TimeoutError:
            self._complaint = f"it did not answer within {OPENING_SECONDS} s"
        except ConnectionError:
            pass
        except Exception as error:
            self._own_error = error
        finally:
            await client.close()
