"""Tests pulls from a registry on loopback that is slow, busy, or has an image only for another CPU."""

import hashlib
import json
import secrets
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker
import pytest

from runner.sandbox.docker import base_image, registry
from runner.sandbox.docker.engine import Engine
from runner.task.tree import Entry
from tests.engine import client, tiny_image
from tests.support import write_files

KIND = "application/vnd.docker.{}"
OTHER_CPU = "s390x"


class Registry(ThreadingHTTPServer):
    """Serves one image, `name`. It is labelled for `architecture`, but runs on this machine's CPU."""

    def __init__(self, files, architecture):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name = f"127.0.0.1:{self.server_port}/image:latest"
        self.refusals = self.delay = 0
        self.blobs = {}
        platform = {"architecture": architecture, "os": "linux"}
        layer = self._add("image.rootfs.diff.tar.gzip", files)
        rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
        settings = platform | {"config": {}, "rootfs": rootfs, "comment": secrets.token_hex()}
        config = self._add("container.image.v1+json", json.dumps(settings).encode())
        manifest = self._add_manifest("distribution.manifest.v2+json", config=config, layers=[layer])
        index = self._add_manifest(
            "distribution.manifest.list.v2+json", manifests=[manifest | {"platform": platform}]
        )
        self.blobs["latest"] = self.blobs[index["digest"]]
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def _add(self, kind, data):
        name = f"sha256:{hashlib.sha256(data).hexdigest()}"
        self.blobs[name] = KIND.format(kind), data
        return {"mediaType": KIND.format(kind), "digest": name, "size": len(data)}

    def _add_manifest(self, kind, **parts):
        return self._add(
            kind, json.dumps({"schemaVersion": 2, "mediaType": KIND.format(kind), **parts}).encode()
        )


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, status = self.server, 200
        kind, body = server.blobs.get(self.path.rpartition("/")[2], ("application/json", b"{}"))
        if self.path.endswith("/latest"):
            time.sleep(server.delay)
            server.delay = 0
            if server.refusals:
                server.refusals -= self.command == "GET"
                status, kind = 429, "application/json"
                body = b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "Slow down"}]}'
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(body).hexdigest()}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def handle(self):
        # The engine tries TLS first.
        if self.request.recv(1, socket.MSG_PEEK) != b"\x16":
            super().handle()

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    container = client().containers.create(tiny_image(), "sh")
    files = b"".join(container.export())
    container.remove()
    servers = []

    def start(architecture=None):
        servers.append(Registry(files, architecture or client().api.version()["Arch"]))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        with suppress(docker.errors.APIError):
            client().images.remove(server.name)


def source_of(server, how):
    return {"image": server.name} if how == "image" else {"files": {"Dockerfile": f"FROM {server.name}\n"}}


@pytest.mark.parametrize("how", ["image", "Dockerfile"])
def test_a_busy_registry_is_asked_again(airlock, serve, how):
    server = serve()
    server.refusals = 1
    done = airlock("run", airlock.task(**source_of(server, how)), "--agent-cmd=touch done.txt")
    assert "The registry is busy" in done.stderr


def test_a_registry_that_stays_busy_is_named_as_the_cause(serve, monkeypatch):
    monkeypatch.setattr(registry, "_BACKOFF", lambda _: 0)
    server = serve()
    server.refusals = 1000
    with Engine() as engine:
        assert "docker login" in registry.advice(engine, registry.pull(engine, server.name))


def test_the_base_image_waits_for_a_slow_registry(serve, monkeypatch):
    server = serve()
    server.delay = 7
    monkeypatch.setattr(
        base_image, "_context", lambda: {"Dockerfile": Entry(f"FROM {server.name}\n".encode())}
    )
    with Engine() as engine:
        base_image._build(engine, "airlock-test-slow:test")
        assert engine.has_image(server.name)
    client().images.remove("airlock-test-slow:test")


@pytest.mark.parametrize("how", ["image", "Dockerfile"])
def test_an_image_for_another_cpu_needs_the_tasks_platform(airlock, serve, how):
    source = source_of(serve(OTHER_CPU), how)
    assert "Set the task's `platform`" in airlock("build", airlock.task(**source), code=125).stderr
    (built,) = airlock.json("build", airlock.task(platform=f"linux/{OTHER_CPU}", **source))
    assert client().api.inspect_image(built["image"])["Architecture"] == OTHER_CPU
    airlock.trial(airlock.folder / "task", "touch done.txt", code=0)


@pytest.mark.parametrize("how", ["image", "Dockerfile"])
def test_a_credential_helper_that_is_not_installed_is_passed_over(airlock, serve, how):
    config = {"credsStore": "not-installed", "credHelpers": {"registry.test": "gone"}}
    write_files(airlock.folder, {"docker/config.json": json.dumps(config)})
    task = airlock.task(**source_of(serve(), how))
    airlock.trial(task, "touch done.txt", env={"DOCKER_CONFIG": str(airlock.folder / "docker")}, code=0)


def test_the_arguments_for_platforms_have_their_values_under_any_builder(airlock):
    lines = ["# A comment", f"FROM --platform=$BUILDPLATFORM {tiny_image()}", "ARG TARGETARCH"]
    task = airlock.task(files={"Dockerfile": "\n".join([*lines, "RUN echo $TARGETARCH > /built"])})
    assert airlock("shell", task, "--", "cat /built").stdout.strip() == client().api.version()["Arch"]


def test_the_base_image_is_refused_for_another_cpu(airlock):
    assert "drop `platform`" in airlock("build", airlock.task(platform=f"linux/{OTHER_CPU}"), code=125).stderr
