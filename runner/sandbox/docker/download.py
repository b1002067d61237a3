"""Copies files out of a container, as a stream of tar members."""

import base64
import io
import json
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import IO, Any, cast

from runner.errors import Fault
from runner.sandbox.archive import Member, members
from runner.sandbox.docker.engine import Engine, api_url

_DOWNLOAD_PURPOSE = "copy files out of a container"
# The engine reports these as errors of its own, although they only mean that there is no such path.
_BAD_PATH_ERRORS = ("not a directory", "too many links", "too many levels")
# This is the bit that marks a link in a file mode of Go's.
_LINK_MODE = 1 << 27


def download(engine: Engine, name: str, path: str) -> Iterator[Member]:
    """Does what `FileSource.download` promises, for the container of this name."""
    with engine.calling(_DOWNLOAD_PURPOSE) as api:
        response = api.get(
            api_url(api, f"/containers/{name}/archive"),
            params={"path": path.encode(errors="surrogateescape")},
            headers={"Accept-Encoding": "identity"},
            stream=True,
            timeout=api.timeout,
        )
        with response:
            if engine.is_podman and (link := _link_in(response.headers, path)):
                yield link, None
                return
            if not response.ok:
                # The engine gives the same answer for a missing path and a missing container.
                if api.inspect_container(name)["State"]["Status"] in ("removing", "dead"):
                    raise Fault("engine", "a container was removed from outside Airlock", transient=True)
                if response.status_code == HTTPStatus.NOT_FOUND:
                    return
                if any(error in response.text for error in _BAD_PATH_ERRORS):
                    return
                api._raise_for_status(response)
            yield from members(cast(IO[bytes], _DownloadBody(response.raw, engine)))


def path_status(headers: Mapping[str, str]) -> dict[str, Any]:
    """Returns what the headers of a download say about its path, which may be nothing."""
    encoded = headers.get("X-Docker-Container-Path-Stat")
    return dict(json.loads(base64.urlsafe_b64decode(encoded))) if encoded else {}


def _link_in(headers: Mapping[str, str], path: str) -> tarfile.TarInfo | None:
    """Podman sends what a link leads to, and says only in a header that the path is a link."""
    status = path_status(headers)
    name = posixpath.basename(path)
    if not status.get("mode", 0) & _LINK_MODE or name in ("", "."):
        return None
    link = tarfile.TarInfo(name)
    link.type, link.linkname, link.mode = tarfile.SYMTYPE, status["linkTarget"], 0o777
    return link


class _DownloadBody(io.RawIOBase):
    """Reads the body of a download, and turns a broken connection into a Fault of the engine.

    The caller of `download` reads each file in its own code, outside that function's error handling.
    """

    def __init__(self, source: IO[bytes], engine: Engine) -> None:
        self._source = source
        self._engine = engine

    def read(self, size: int = -1) -> bytes:
        with self._engine.calling(_DOWNLOAD_PURPOSE):
            if data := self._source.read(size):
                return data
        # A whole archive has an end marker, and its reader stops there.
        raise Fault("engine", "the engine cut a copy of files short", transient=True)
