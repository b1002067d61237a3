"""Reads log files line by line, in bounded memory. A log may be huge, damaged, or missing."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import webencodings

MAX_LINE_CHARACTERS = 1 << 20
_MAX_JSON_LINES = 100_000
_CHUNK_BYTES = 1 << 16


def read_lines(file: Path) -> Iterator[str]:
    """Yields a file's lines with their line ends. A line over MAX_LINE_CHARACTERS comes in pieces."""
    unfinished = ""
    for chunk in _decoded_chunks(file):
        text = io.StringIO(unfinished + chunk)
        unfinished = ""
        while line := text.readline(MAX_LINE_CHARACTERS):
            if line.endswith("\n") or len(line) == MAX_LINE_CHARACTERS:
                yield line
            else:
                unfinished = line
    if unfinished:
        yield unfinished


def read_json_lines(file: Path) -> Iterator[dict[str, Any]]:
    """Yields each line that is a JSON object, and skips any other."""
    for line in islice(read_lines(file), _MAX_JSON_LINES):
        with suppress(ValueError, RecursionError):
            value = json.loads(line)
            if isinstance(value, dict):
                yield value


def _decoded_chunks(file: Path) -> Iterator[str]:
    """Decodes a file as `files.decode` does, but piece by piece. PowerShell saves logs as UTF-16."""
    if file.is_file():
        with file.open("rb") as source:
            byte_chunks = iter(partial(source.read, _CHUNK_BYTES), b"")
            text_chunks, _ = webencodings.iter_decode(byte_chunks, webencodings.UTF8)
            yield from text_chunks
