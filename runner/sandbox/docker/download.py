"""Reads the engine's archive of a path in a container."""

import io
from collections.abc import Callable, Iterator
from typing import IO, cast

from runner.errors import Fault
from runner.sandbox.archive import Member, members
from runner.sandbox.docker.engine import Engine

_PURPOSE = "copy files out of a container"
_BAD_PATH = ("not a directory", "too many links", "too many levels")


def download(engine: Engine, container: str, path: str, is_removed: Callable[[], bool]) -> Iterator[Member]:
    with engine.calling(_PURPOSE) as api:
        url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
        plain = {"Accept-Encoding": "identity"}
        query = {"path": path.encode(errors="surrogateescape")}
        with api.get(url, params=query, headers=plain, stream=True, timeout=api.timeout) as response:
            if not response.ok:
                # A missing path and a missing container answer alike.
                if is_removed():
                    raise Fault("engine", "a container was removed from outside Airlock", transient=True)
                if response.status_code == 404 or any(cause in response.text for cause in _BAD_PATH):
                    return
                api._raise_for_status(response)
            yield from members(cast(IO[bytes], _Body(response.raw, engine)))


class _Body(io.RawIOBase):
    """Its reads happen in the caller's code, where a broken connection must still be the engine's fault."""

    def __init__(self, source: IO[bytes], engine: Engine) -> None:
        self._source, self._engine = source, engine

    def read(self, size: int = -1) -> bytes:
        with self._engine.calling(_PURPOSE):
            if data := self._source.read(size):
                return data
        raise Fault("engine", "the engine cut a copy of files short", transient=True)
