"""Tests that the host's own proxy carries model calls, a task's listed hosts and builds."""

import http.client
import os
import re
import socket
import socketserver
import threading
from base64 import b64encode
from contextlib import closing, suppress

import pytest

from runner.host_proxy import proxy_for
from runner.sandbox.docker import host_settings
from tests.provider import CHAT, Canned, Provider, working

LOGIN = b64encode(b"me:hunter2-secret").decode()


class MockProxy(socketserver.ThreadingTCPServer):
    """Speaks HTTP and SOCKS 5 on loopback, and leads every request to one server whatever it names."""

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = ("127.0.0.1", server.server_port)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        # This has the start of each request.
        self.asked = []
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        client, first = self.request, self.request.recv(1 << 16)
        with socket.create_connection(self.server.target) as server, suppress(OSError):
            if first[0] == 5:
                client.sendall(b"\5\0")
                self.server.asked.append("SOCKS " + client.recv(1 << 16)[5:-2].decode())
                client.sendall(b"\5\0\0\1" + bytes(6))
            elif first.startswith(b"CONNECT"):
                self.server.asked.append(first.decode())
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                self.server.asked.append(first.decode())
                server.sendall(re.sub(rb"http://[^/]+", b"", first, count=1))
            threading.Thread(target=_copy, args=(client, server), daemon=True).start()
            _copy(server, client)


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@pytest.fixture
def behind(monkeypatch):
    """Yields a function that starts a server and a proxy before it, and sets one variable to that proxy."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Provider() as server, MockProxy(server) as proxy:

        def start(name, form, reply):
            server.replies = [reply]
            monkeypatch.setenv(name, form.format(proxy.address))
            return proxy, server

        yield start
        proxy.shutdown()


def get(session, host, tunnel):
    with closing(http.client.HTTPConnection("127.0.0.1", session.ports[1])) as connection:
        if tunnel:
            connection.set_tunnel(host, 443)
        connection.request("GET", "/a" if tunnel else f"http://{host}/a")
        response = connection.getresponse()
        return response.status, response.read()


FORMS = [("HTTP_PROXY", "{}"), ("ALL_PROXY", "http://{}"), ("all_proxy", "socks5h://{}")]


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_a_model_call_goes_through_it(serve, behind, monkeypatch, name, form):
    _, session = serve()
    proxy, _ = behind(name, form, working)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://provider.test/v1")
    assert session.post(CHAT, {"model": "m"})[0] == 200
    assert "provider.test" in proxy.asked[0]


@pytest.mark.parametrize("tunnel", [True, False])
@pytest.mark.parametrize(("name", "form"), FORMS[1:])
def test_a_listed_host_is_reached_through_it_and_no_other_is(serve, behind, name, form, tunnel):
    proxy, _ = behind(name, form, Canned(b"listed"))
    _, session = serve(network=["listed.test"])
    assert get(session, "listed.test", tunnel) == (200, b"listed")
    assert get(session, "other.test", tunnel=False)[0] == 403
    assert len(proxy.asked) == 1 and "listed.test" in proxy.asked[0]


def test_its_login_is_sent_and_never_shown_to_the_container(serve, behind):
    proxy, _ = behind("HTTP_PROXY", "me:hunter2-secret@{}", lambda request: Canned(request.headers))
    _, session = serve(network=["listed.test"])
    with socket.create_connection(("127.0.0.1", session.ports[1])) as connection:
        connection.sendall(b"GET http://listed.test/ HTTP/1.1\r\n\r\n")
        reply = connection.makefile("rb").read()
    assert f"Proxy-Authorization: Basic {LOGIN}" in proxy.asked[0]
    assert b"proxy-authorization" in reply and LOGIN.encode() not in reply


@pytest.mark.parametrize(
    "first",
    [
        b"GET http://listed.test/ HTTP/1.1\r\n\r\n",
        b"POST http://listed.test/ HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}",
        b"POST http://listed.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"GET http://listed.test/ HTTP/1.1\r\nA: b\n\n",
    ],
)
def test_a_second_request_on_the_connection_does_not_reach_it(serve, behind, first):
    proxy, server = behind("HTTP_PROXY", "{}", Canned())
    _, session = serve(network=["listed.test"])
    with socket.create_connection(("127.0.0.1", session.ports[1])) as connection:
        connection.sendall(first + b"GET http://other.test/second HTTP/1.1\r\n\r\n")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1")
    assert "other.test" not in str(proxy.asked) + str(server.requests)


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        ("a.corp.test", True),
        ("192.0.2.7", True),
        ("localhost", True),
        ("198.51.100.1", False),
        ("b.test", False),
    ],
)
def test_no_proxy_exempts_names_and_ranges(behind, monkeypatch, host, is_direct):
    behind("HTTPS_PROXY", "{}", Canned())
    monkeypatch.setenv("NO_PROXY", ".corp.test, 192.0.2.0/24")
    assert (proxy_for("https", host, 443) is None) == is_direct


def test_a_build_gets_it_in_the_form_that_apt_reads(behind):
    proxy, _ = behind("ALL_PROXY", "{}", Canned())
    variables = host_settings.proxies()
    assert variables["http_proxy"] == variables["https_proxy"] == f"http://{proxy.address}"
