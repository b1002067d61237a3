"""Tests the proxy through which a container reaches the hosts on its network list."""

import http.client
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from runner.gateway.proxy import HostList
from tests.provider import Canned, Provider
from tests.support import wait_for

HOSTS = HostList(["A.test", "*.b.test:443", "192.0.2.0/24", "[2001:db8::1]:80", "198.51.100.7"])


def fetch(session, server, tunnel):
    """Gets /a?b from a server through the session's proxy, and returns the status and the body."""
    with closing(http.client.HTTPConnection("127.0.0.1", session.ports[1])) as connection:
        if tunnel:
            connection.set_tunnel("127.0.0.1", server.server_port)
        connection.request("GET", "/a?b" if tunnel else f"http://{server.address}/a?b")
        response = connection.getresponse()
        return response.status, response.read()


@pytest.mark.parametrize("tunnel", [True, False])
def test_a_listed_host_is_reached_by_many_connections_which_are_all_released(serve, tunnel):
    with Provider(Canned(b"listed")) as listed:
        _, session = serve(network=[listed.address])
        with ThreadPoolExecutor(8) as pool:
            replies = set(pool.map(lambda _: fetch(session, listed, tunnel), range(20)))
    assert replies == {(200, b"listed")}
    assert {request.path for request in listed.requests} == {"/a?b"}
    wait_for(lambda: not session._multiplexer.connections)


def test_an_unlisted_host_is_refused_and_named_once(serve):
    with Provider() as listed, Provider() as other:
        _, session = serve(network=[listed.address])
        assert fetch(session, other, tunnel=False)[0] == 403
        with pytest.raises(OSError, match="403"):
            fetch(session, other, tunnel=True)
    assert (other.requests, session.traffic.refused_hosts) == ([], [other.address])
    wait_for(lambda: not session._multiplexer.connections)


def test_a_request_that_is_not_for_a_proxy_is_refused(serve):
    _, session = serve()
    with socket.create_connection(("127.0.0.1", session.ports[1])) as connection:
        connection.sendall(b"hello\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"


@pytest.mark.parametrize(
    ("host", "port", "is_allowed"),
    [
        ("a.test", 1, True),
        ("x.y.b.test", 443, True),
        ("192.0.2.9", 5, True),
        ("2001:db8::1", 80, True),
        ("198.51.100.7", 2, True),
        ("x.a.test", 1, False),
        ("b.test", 443, False),
        ("xb.test", 443, False),
        ("x.b.test", 80, False),
        ("192.0.3.1", 5, False),
    ],
)
def test_a_list_allows_names_wildcards_and_ranges(host, port, is_allowed):
    assert HOSTS.allows(host, port) == is_allowed


def test_a_private_address_is_allowed_only_for_an_exact_name_or_if_it_is_listed():
    assert HOSTS.allows_address("a.test", "127.0.0.1", 80)
    assert HOSTS.allows_address("x.b.test", "192.0.2.1", 443)
    assert not HOSTS.allows_address("x.b.test", "127.0.0.1", 443)


def test_loopback_bypasses_the_proxy_unless_the_list_names_it():
    assert "localhost" in HOSTS.env()["NO_PROXY"]
    assert HostList(["localhost:80"]).env()["no_proxy"] == ""
