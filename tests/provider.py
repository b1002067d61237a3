"""Provides a mock model provider on loopback, and a gateway session that needs no container."""

import asyncio
import gzip
import http.client
import json
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from urllib.parse import parse_qsl, urlsplit

from runner.gateway import relay
from runner.gateway.calls import Call, protocol_of
from runner.gateway.providers import PROVIDERS
from runner.gateway.script import Script
from runner.gateway.scripted import ScriptedModel
from runner.gateway.session import Session

KEY = "sk-made-up-4f1c9e7b2a6d"
MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
CHAT = "/v1/chat/completions"
GEMINI = "/v1beta/models/gemini-2.0-flash:streamGenerateContent?alt=sse"
SONNET = {"model": "claude-sonnet-4-5", "messages": []}
# What each version of a bundled agent calls when no model is named. Gemini's are read from its source.
DEFAULT_MODELS = {
    ("claude", "2.1.358"): ["claude-opus-5-6"],
    ("codex", "0.169.0"): ["gpt-6.1-sol"],
    ("gemini", "0.56.0"): [
        "gemini-3.1-pro-preview-customtools",
        "gemini-3-flash-preview",
        "gemini-3.5-flash",
        "gemini-3.1-flash-lite",
        "gemini-2.5-pro",
    ],
}
_STDOUT = 1


@dataclass
class Canned:
    """Describes a reply for the mock provider to give."""

    # JSON, bytes, or an iterable of bytes. A piece that is None cuts the connection.
    body: object = b"{}"
    status: int = 200
    headers: dict = field(default_factory=dict)
    kind: str = "application/json"

    def pieces(self):
        if isinstance(self.body, dict):
            return [json.dumps(self.body).encode()]
        if isinstance(self.body, bytes):
            return [self.body]
        return self.body


@dataclass
class Request:
    """Holds a request as the mock provider received it."""

    path: str
    headers: dict
    body: object
    raw: bytes = b""


# This reply costs $0.0045, at Sonnet's $3 and $15 for a million tokens.
PAID = Canned({"usage": {"input_tokens": 1000, "output_tokens": 100}})


def files_holding(folder, secret):
    """Returns the paths under a folder whose name or content has the secret. Gzip files are unpacked."""
    found = []
    for path in folder.rglob("*"):
        data = path.read_bytes() if path.is_file() else b""
        if data and path.suffix == ".gz":
            data = gzip.decompress(data)
        if secret.encode() in data or secret in str(path):
            found.append(str(path.relative_to(folder)))
    return found


def write_script(airlock, script):
    """Writes a script for the scripted model, and returns the flag that plays it."""
    (airlock.folder / "script.yaml").write_text(json.dumps(script))
    return "--model=scripted:script.yaml"


def sse(*events):
    """Returns a reply that streams these events."""
    return Canned([f"data: {json.dumps(event)}\n\n".encode() for event in events], kind="text/event-stream")


def play(model, request):
    """Returns what a scripted model answers, in the request's own protocol."""
    url = urlsplit(request.path)
    call = Call(
        protocol_of("POST", url.path), url.path, request.body, dict(parse_qsl(url.query)), request.headers
    )

    async def answer():
        reply = await model(call)
        chunks = [chunk async for chunk in reply.chunks]
        return Canned(chunks, reply.status, reply.headers, reply.content_type)

    return asyncio.run(answer())


def working(request):
    """Answers any call as a working provider does, with 100 tokens in and 10 out."""
    return play(ScriptedModel(Script(steps=[{"say": "OK."}])), request)


class Provider(ThreadingHTTPServer):
    """Mocks every provider. It plays `script`, or gives `replies` in order and then repeats the last.

    A reply is a `Canned`, or a function from a `Request` to one. `env` points Airlock at this server.
    """

    request_queue_size = 128

    def __init__(self, *replies, script=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = list(replies) or [Canned()]
        self.model = ScriptedModel(Script.model_validate(script)) if script else None
        self.requests = []
        self.address = f"127.0.0.1:{self.server_port}"
        self.env = {}
        for provider in PROVIDERS.values():
            self.env[provider.key_variable] = KEY
            self.env[provider.url_variable] = f"http://{self.address}{provider.url_suffix}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        self.requests.append(request)
        if self.model:
            return play(self.model, request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        return reply(request) if callable(reply) else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = None if "urlencoded" in headers.get("content-type", "") else json.loads(data or "null")
        self._send(self.server.answer(Request(self.path, headers, body, data)))

    do_GET = do_CONNECT = do_POST

    def log_message(self, *_):
        pass

    def _send(self, reply):
        self.send_response(reply.status)
        headers = {"content-type": reply.kind, "transfer-encoding": "chunked", **reply.headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in reply.pieces():
            if piece is None:
                self.close_connection = True
                return
            if piece:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")


class LocalSession(Session):
    """Adds the agent's side to a session: an HTTP client for the relay's model port."""

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.ports[0])

    def post(self, path, body, headers=None, method="POST"):
        """Sends a request, and returns the status and the body of its reply."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with closing(self.connect()) as connection:
            connection.request(method, path, data, headers or {})
            response = connection.getresponse()
            return response.status, response.read()


class RelayThread:
    """Runs the relay on a thread of this process, which starts much sooner than another Python does."""

    def __init__(self, ports):
        self._output = SimpleQueue()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._input = asyncio.StreamReader(loop=self._loop)
        self._thread = threading.Thread(target=self._run, args=(ports,), daemon=True)
        self._thread.start()

    def frames(self):
        return ((_STDOUT, data) for data in iter(self._output.get, None))

    def write(self, data):
        # The loop raises RuntimeError once the relay has ended.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._input.feed_data, data)

    def close(self):
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._input.set_exception, asyncio.IncompleteReadError(b"", None))
        self._thread.join()

    def _run(self, ports):
        with self._runner:
            self._runner.run(relay.serve(ports, self._input, self._output.put))
        self._output.put(None)


class RelayProcess:
    """Runs the relay as a container does: as a program that can import only the standard library."""

    def __init__(self, ports):
        command = [sys.executable, "-IS", relay.__file__, ",".join(map(str, ports))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def frames(self):
        return ((_STDOUT, data) for data in iter(self._process.stdout.read1, b""))

    def write(self, data):
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def close(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def local_session(gateway, access, start_relay=RelayThread):
    """Yields a session whose relay listens on two free ports of this machine's loopback."""
    # The ports stay bound, though not listening, so that no other test is given them.
    with socket.socket() as first, socket.socket() as second:
        for held in (first, second):
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", 0))
        ports = first.getsockname()[1], second.getsockname()[1]
        with (
            closing(start_relay(ports)) as stdio,
            closing(LocalSession(gateway, access, stdio, ports)) as session,
        ):
            yield session
