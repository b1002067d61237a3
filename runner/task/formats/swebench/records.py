"""Reads files of records that each have an `instance_id`, such as SWE-bench's rows and its predictions."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from runner.documents import pasting_fix
from runner.errors import BadInput
from runner.files import read_text
from runner.task.checks import INSTALL_SWEBENCH
from runner.text import one_line

_MAX_BYTES = 4 << 30
_VALUE_START = re.compile(r"\S")


class InstanceRecord(NamedTuple):
    """Holds the fields of one record, and says where in its file it is."""

    instance_id: str
    fields: dict[str, Any]
    place: str


def read_records(file: Path, noun: str) -> list[InstanceRecord]:
    """Reads Parquet, JSON Lines, a JSON list, or a JSON object keyed by id. `noun` names one record."""
    values = _parquet_values(file) if file.suffix.lower() == ".parquet" else _json_values(file)
    records = []
    for place, fields in values:
        instance_id = fields.get("instance_id") if isinstance(fields, dict) else None
        if not isinstance(instance_id, str) or not instance_id.strip():
            raise BadInput(
                f"{place}: is not a SWE-bench {noun}. Each must be an object with an `instance_id` in quotes."
            )
        records.append(InstanceRecord(instance_id, fields, place))
    if not records:
        raise BadInput(f"{file}: holds no {noun}. Check that it was written whole.")
    return records


def _parquet_values(file: Path) -> Iterator[tuple[str, Any]]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise BadInput(f"{file}: reading Parquet needs the package pyarrow. {INSTALL_SWEBENCH}") from None
    try:
        rows = ParquetFile(file).read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        cause = one_line(str(error))
        raise BadInput(f"{file}: cannot be read as Parquet ({cause}). Download it again.") from None
    for number, row in enumerate(rows, 1):
        yield f"{file}, row {number}", row


def _json_values(file: Path) -> Iterator[tuple[str, Any]]:
    for line, value in _top_level_values(file):
        if isinstance(value, list):
            for number, item in enumerate(value, 1):
                yield f"{file}, entry {number}", item
        elif isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
            for key, item in value.items():
                yield f"{file}, entry {one_line(key)}", {"instance_id": key} | item
        else:
            yield f"{file}:{line}", value


def _top_level_values(file: Path) -> Iterator[tuple[int, Any]]:
    """Yields each JSON value of a file with its line. The file's name need not say whether it has several."""
    text = read_text(file, _MAX_BYTES)
    decoder = json.JSONDecoder()
    line = 1
    previous_start = end = 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", previous_start, found.start())
        previous_start = found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            fix = pasting_fix(text, error.lineno) or "Correct it, or write the file again"
            raise BadInput(f"{file}:{error.lineno}: is not valid JSON ({error.msg}). {fix}.") from None
        except (RecursionError, ValueError):
            raise BadInput(
                f"{file}:{line}: nests too deeply, or has too long a number. Correct it."
            ) from None
        yield line, value
