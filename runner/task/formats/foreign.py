"""Reads other runners' TOML and JSON, under the limits that our YAML has. An unknown key is a warning."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from runner.documents import MAX_DEPTH, MAX_VALUES, Document, Location, pasting_fix
from runner.errors import BadInput, suggest
from runner.files import read_text
from runner.task.model import NOTE_FOLDERS
from runner.task.tree import Entry, read_tree

# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
_TOML_LINE = re.compile(r"\s*(?:\[+([\w. -]+)\]|([\w.-]+)\s*=)")


class Foreign(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False, defer_build=True)


class _Decimal(float):
    """Remembers its spelling, so that 1.10 stays 1.10 where text is meant."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def _as_text(value: object) -> object:
    if isinstance(value, _Decimal):
        return value.spelling
    return json.dumps(value) if isinstance(value, int) else value


# Takes a number or a boolean that lacks its quotes.
Text = Annotated[str, BeforeValidator(_as_text)]


def read_toml(path: Path) -> Document:
    text = read_text(path)
    if _LONG_KEY.search(text):
        raise _too_big(path)
    document = _read(path, text, "TOML", lambda: tomllib.loads(text, parse_float=_Decimal))
    table: Location = ()
    for number, line in enumerate(text.split("\n"), 1):
        if found := _TOML_LINE.match(line):
            steps = tuple(step.strip() for step in (found[1] or found[2]).split("."))
            table = steps if found[1] else table
            document.lines.setdefault(steps if found[1] else table + steps, number)
    return document


def read_json(path: Path) -> Document:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise BadInput(f"{path}: '{key}' is there twice. Keep one of them.")
            mapping[key] = value
        return mapping

    text = read_text(path)
    document = _read(
        path, text, "JSON", lambda: json.loads(text, object_pairs_hook=without_repeats, parse_float=_Decimal)
    )
    if not isinstance(document.data, dict):
        raise BadInput(f'{path}: should hold one object. Write it like {{"key": "value"}}.')
    for number, line in enumerate(text.split("\n"), 1):
        for key in re.findall(r'"(\w+)"\s*:', line):
            document.lines.setdefault((key,), number)
    return document


def unknown_keys(model: object, document: Document, location: Location = ()) -> Iterator[str]:
    if isinstance(model, list):
        for index, item in enumerate(model):
            yield from unknown_keys(item, document, (*location, index))
    if isinstance(model, Foreign):
        fields = type(model).model_fields
        for key in model.model_extra or {}:
            hint = suggest(key, [info.alias or name for name, info in fields.items()])
            yield f"{document.place(*location, key)}: unknown key '{key}' is ignored. {hint}"
        for name in sorted(model.model_fields_set & fields.keys()):
            yield from unknown_keys(getattr(model, name), document, (*location, fields[name].alias or name))


def unsupported(place: str | Path, feature: str) -> BadInput:
    return BadInput(f"{place}: Airlock does not support {feature}. Leave this task out of the run.")


def starting_files(folder: Path, *hidden: str, modes: bool = True) -> dict[str, Entry]:
    """A template, without the parts that no task's template has."""
    left_out = (*hidden, *NOTE_FOLDERS)
    return read_tree(folder, lambda path: path in left_out or Path(path).name == ".git", modes=modes)


def _read(path: Path, text: str, language: str, parse: Callable[[], Any]) -> Document:
    try:
        data = parse()
    except RecursionError:
        raise _too_big(path) from None
    except ValueError as error:
        line = re.search(r"line (\d+)", str(error))
        place = f"{path}:{line[1]}" if line else path
        fix = pasting_fix(text, int(line[1]) if line else 1) or _json_fix(error, text)
        fix = fix or "Check the quotes, commas and brackets there"
        raise BadInput(f"{place}: is not valid {language} ({error}). {fix}.") from None
    level, values = [data], 0
    for _ in range(MAX_DEPTH + 1):
        groups = [
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        ]
        level = [item for group in groups for item in group]
        values += len(level)
    if level or values > MAX_VALUES:
        raise _too_big(path)
    return Document(path, data)


def _json_fix(error: ValueError, text: str) -> str | None:
    if not isinstance(error, json.JSONDecodeError):
        return None
    if not text.strip():
        return "The file is empty: save it again"
    if text.startswith(("//", "/*"), error.pos):
        return "Remove the comment, since JSON has none"
    if re.match(r",\s*[\]}]", text[max(text.rfind(",", 0, error.pos + 1), 0) : error.pos + 200]):
        return "Remove the comma after the last item"
    return None


def _too_big(path: Path) -> BadInput:
    return BadInput(f"{path}: has over {MAX_VALUES} values or nests over {MAX_DEPTH} levels. Flatten it.")
