"""Looks at the engine from outside Airlock, and stands between the two."""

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


@cache
def client():
    return docker.from_env(timeout=300)


def containers_of(process, engine=None):
    """A container's name holds the id of the process that made it."""
    listed = (engine or client()).api.containers(all=True, filters={"label": "airlock.owner"})
    return [each for each in listed if each["Names"] and each["Names"][0].split("-")[2] == str(process.pid)]


def busybox_image(name, *changes, engine=None):
    """Like Alpine, it has no glibc, bash, git or Python."""
    program = shutil.which("busybox")
    assert program, "Install busybox-static."
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(Path(program).resolve(), "bin/busybox")
        for applet in "sh sleep cat rm mkdir chown chmod touch xargs id ls echo head test".split():  # noqa: SIM905
            member = tarfile.TarInfo(f"bin/{applet}")
            member.type, member.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(member)
        for folder in ("bin", "etc", "tmp", "home"):
            member = tarfile.TarInfo(folder)
            member.type, member.mode = tarfile.DIRTYPE, 0o1777 if folder == "tmp" else 0o755
            tar.addfile(member)
    (engine or client()).api.import_image_from_data(archive.getvalue(), name, "test", list(changes))
    return f"{name}:test"


class EngineProxy(socketserver.ThreadingTCPServer):
    """The engine's API on loopback. Set `state` to up, cut or hung."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target = client().api._custom_adapter.socket_path
        self.flowing = threading.Event()
        self.connections = set()
        # In turn, each of these cuts the next request that holds it.
        self.refusals = []
        self.set("up")
        self.env = {"DOCKER_HOST": f"tcp://127.0.0.1:{self.server_address[1]}"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def set(self, state):
        self.state = state
        self.flowing.clear() if state == "hung" else self.flowing.set()
        for connection in list(self.connections) if state == "cut" else ():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def refuses(self, request):
        if not self.refusals or self.refusals[0] not in request:
            return False
        return bool(self.refusals.pop(0))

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
