"""A stand-in provider on loopback, and a gateway whose relay is a local process."""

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
from urllib.parse import parse_qsl, urlsplit

from runner.gateway import relay
from runner.gateway.calls import Call, route
from runner.gateway.providers import PROVIDERS
from runner.gateway.script import Script
from runner.gateway.scripted import ScriptedModel
from runner.gateway.session import Session

KEY = "sk-made-up-4f1c9e7b2a6d"
# What each version of a bundled agent calls when no model is named. Gemini's are read from its source.
DEFAULT_MODELS = {
    ("claude", "2.1.358"): ["claude-opus-5-6"],
    ("codex", "0.169.0"): ["gpt-6.1-sol"],
    ("gemini", "0.56.0"): [
        *("gemini-3.1-pro-preview-customtools", "gemini-3-flash-preview", "gemini-3.5-flash"),
        *("gemini-3.1-flash-lite", "gemini-2.5-pro"),
    ],
}


@dataclass
class Canned:
    # JSON, bytes, or an iterable of bytes. A piece that is None cuts the connection.
    body: object = b"{}"
    status: int = 200
    headers: dict = field(default_factory=dict)
    kind: str = "application/json"


@dataclass
class Request:
    path: str
    headers: dict
    body: object


MESSAGES, RESPONSES, CHAT = "/v1/messages", "/v1/responses", "/v1/chat/completions"
GEMINI = "/v1beta/models/gemini-2.0-flash:streamGenerateContent?alt=sse"
SONNET = {"model": "claude-sonnet-4-5", "messages": []}
# $0.0045 at Sonnet's $3 and $15 a million.
PAID = Canned({"usage": {"input_tokens": 1000, "output_tokens": 100}})


def files_holding(folder, secret):
    """Archives are searched unpacked."""
    found = []
    for path in folder.rglob("*"):
        data = path.read_bytes() if path.is_file() else b""
        data = gzip.decompress(data) if data and path.suffix == ".gz" else data
        if secret.encode() in data or secret in str(path):
            found.append(str(path.relative_to(folder)))
    return found


def write_script(airlock, script):
    """The flag that plays it."""
    (airlock.folder / "script.yaml").write_text(json.dumps(script))
    return "--model=scripted:script.yaml"


def sse(*events):
    return Canned([f"data: {json.dumps(event)}\n\n".encode() for event in events], kind="text/event-stream")


class Provider(ThreadingHTTPServer):
    """Gives `replies` in order, the last for ever; or plays `script`. A reply may be a function."""

    request_queue_size = 128

    def __init__(self, *replies, script=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = list(replies) or [Canned()]
        self.model = script and ScriptedModel(Script.model_validate(script))
        self.requests = []
        self.address = f"127.0.0.1:{self.server_port}"
        self.env = {}
        for provider in PROVIDERS.values():
            self.env[provider.key_variable] = KEY
            self.env[provider.url_variable] = f"http://{self.address}{provider.url_suffix}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        self.requests.append(request)
        if self.model:
            return play(self.model, request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        return reply(request) if callable(reply) else reply


def play(model, request):
    """Returns what a scripted model answers, in the request's own protocol."""

    async def reply_to(call):
        reply = await model(call)
        chunks = [chunk async for chunk in reply.chunks]
        return Canned(chunks, reply.status, reply.headers, reply.content_type)

    url = urlsplit(request.path)
    query = dict(parse_qsl(url.query))
    return asyncio.run(
        reply_to(Call(route("POST", url.path), url.path, request.body, query, request.headers))
    )


def working(request):
    """A provider that answers every call with 100 tokens in and 10 out."""
    return play(ScriptedModel(Script(steps=[{"say": "OK."}])), request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.answer(Request(self.path, headers, json.loads(data or "null")))
        self.send_response(reply.status)
        for name, value in {
            "content-type": reply.kind,
            "transfer-encoding": "chunked",
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        body = json.dumps(reply.body).encode() if isinstance(reply.body, dict) else reply.body
        for piece in [body] if isinstance(body, bytes) else body:
            if piece is None:
                self.close_connection = True
                return
            if piece:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_CONNECT = do_POST

    def log_message(self, *_):
        pass


class LocalSession(Session):
    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.ports[0])

    def post(self, path, body, headers=None, method="POST"):
        """The status and the body."""
        with closing(self.connect()) as connection:
            connection.request(
                method, path, body if isinstance(body, bytes) else json.dumps(body), headers or {}
            )
            response = connection.getresponse()
            return response.status, response.read()


@dataclass
class _Pipes:
    process: subprocess.Popen

    def frames(self):
        return ((1, data) for data in iter(lambda: self.process.stdout.read1(1 << 16), b""))

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()


@contextmanager
def local_session(gateway, access):
    # The ports stay bound, though not listening, so that no other test is given them.
    with socket.socket() as first, socket.socket() as second:
        for held in (first, second):
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", 0))
        ports = first.getsockname()[1], second.getsockname()[1]
        command = [sys.executable, "-IS", relay.__file__, f"{ports[0]},{ports[1]}"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            with closing(LocalSession(gateway, access, _Pipes(process), ports)) as session:
                yield session
        finally:
            process.kill()
            process.wait()
