"""Inspects the Docker engine from outside Airlock, makes tiny images, and proxies the engine's API."""

import io
import shutil
import socket
import socketserver
import tarfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import docker

FEW_APPLETS = "sh sleep cat rm mkdir chown chmod touch xargs id ls echo head test"
MORE_APPLETS = "cp du env find grep ln pidof sed seq setsid sort stat tail tee truncate wc yes"


@cache
def client():
    return docker.from_env(timeout=300)


def containers_of(process, engine=None):
    """Lists the containers that a process made. Its id is a part of their names."""
    listed = (engine or client()).api.containers(all=True, filters={"label": "airlock.owner"})
    return [each for each in listed if each["Names"] and each["Names"][0].split("-")[2] == str(process.pid)]


def busybox_image(name, *changes, engine=None, applets=FEW_APPLETS):
    """Imports a new image, and returns its name. Like Alpine, it has no glibc, bash, git or Python."""
    program = shutil.which("busybox")
    assert program, "Install busybox-static."
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(Path(program).resolve(), "bin/busybox")
        for applet in applets.split():
            member = tarfile.TarInfo(f"bin/{applet}")
            member.type, member.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(member)
        for folder in ("bin", "etc", "tmp", "home"):
            member = tarfile.TarInfo(folder)
            member.type, member.mode = tarfile.DIRTYPE, 0o1777 if folder == "tmp" else 0o755
            tar.addfile(member)
    (engine or client()).api.import_image_from_data(archive.getvalue(), name, "test", list(changes))
    return f"{name}:test"


@cache
def tiny_image():
    """Names a BusyBox image for tests that need no Python, bash or git.

    Some storage drivers walk the whole image for a Dockerfile step, a `setup` or a measure of disk use.
    That takes seconds on Debian, and no time on this image.
    """
    if not client().images.list("airlock-test-tiny"):
        busybox_image("airlock-test-tiny", applets=f"{FEW_APPLETS} {MORE_APPLETS}")
    return "airlock-test-tiny:test"


class EngineProxy(socketserver.ThreadingTCPServer):
    """Serves the engine's API on loopback. `set` makes the engine seem "up", "cut" or "hung"."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target = client().api._custom_adapter.socket_path
        self.flowing = threading.Event()
        self.connections = set()
        # Each of these byte strings, in turn, cuts the next request that contains it.
        self.refusals = []
        self.set("up")
        self.env = {"DOCKER_HOST": f"tcp://127.0.0.1:{self.server_address[1]}"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def set(self, state):
        self.state = state
        if state == "hung":
            self.flowing.clear()
        else:
            self.flowing.set()
        if state == "cut":
            for connection in list(self.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def refuses(self, request):
        if not self.refusals or self.refusals[0] not in request:
            return False
        self.refusals.pop(0)
        return True

    def __exit__(self, *_):
        self.set("cut")
        self.shutdown()
        self.server_close()


class _Forward(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.state == "cut":
            return
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(self.server.target)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.server.connections |= {engine, self.request}
            upward = threading.Thread(target=self._pump, args=(self.request, engine), daemon=True)
            upward.start()
            self._pump(engine, self.request)
            upward.join()
            self.server.connections -= {engine, self.request}

    def _pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.server.flowing.wait()
                if source is self.request and self.server.refuses(data):
                    break
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)
