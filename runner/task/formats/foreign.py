"""Holds what the loaders of other runners' task formats share.

Their TOML and JSON files are read under the same size limits as Airlock's YAML, but an unknown key is only
a warning, since the other runner may have added it.
"""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from runner.documents import MAX_DEPTH, MAX_VALUES, Document, Location, keys_of, pasting_fix
from runner.errors import BadInput, suggest
from runner.files import read_text
from runner.task.left_out import UnsupportedTask
from runner.task.model import NOTE_FOLDERS
from runner.task.tree import Entry, read_tree

# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
_TOML_TABLE = re.compile(r"\s*\[+([\w. -]+)\]")
_TOML_KEY = re.compile(r"\s*([\w.-]+)\s*=")
_JSON_KEY = re.compile(r'"(\w+)"\s*:')
_COMMA_BEFORE_BRACKET = re.compile(r",\s*[\]}]")


class LenientModel(BaseModel):
    """Serves as the base class for other runners' files. It keeps the keys that it does not know."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False, defer_build=True)


class _FloatWithSpelling(float):
    """Remembers how a number was written, so that 1.10 stays 1.10 where text is meant."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def _as_text(value: object) -> object:
    if isinstance(value, _FloatWithSpelling):
        return value.spelling
    return json.dumps(value) if isinstance(value, int) else value


# A field of this type also takes a number or a boolean that lacks its quotes.
LenientText = Annotated[str, BeforeValidator(_as_text)]


def read_toml(path: Path) -> Document:
    text = read_text(path)
    if _LONG_KEY.search(text):
        raise _too_big(path)
    document = _parse(path, text, "TOML", partial(tomllib.loads, parse_float=_FloatWithSpelling))
    # tomllib reports no positions, so the line of each table and key is found from the text.
    table: Location = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := _TOML_TABLE.match(line):
            table = _split_dotted_key(header[1])
            document.lines.setdefault(table, number)
        elif key := _TOML_KEY.match(line):
            document.lines.setdefault(table + _split_dotted_key(key[1]), number)
    return document


def _split_dotted_key(key: str) -> Location:
    return tuple(part.strip() for part in key.split("."))


def read_json(path: Path) -> Document:
    """Reads a file that must hold one JSON object, with no key given twice."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise BadInput(f"{path}: '{key}' is there twice. Keep one of them.")
            mapping[key] = value
        return mapping

    text = read_text(path)
    loads = partial(json.loads, object_pairs_hook=without_repeats, parse_float=_FloatWithSpelling)
    document = _parse(path, text, "JSON", loads)
    if not isinstance(document.data, dict):
        raise BadInput(f'{path}: should hold one object. Write it like {{"key": "value"}}.')
    # json reports no positions, so a key's line is taken to be the first one that has its name.
    for number, line in enumerate(text.split("\n"), 1):
        for key in _JSON_KEY.findall(line):
            document.lines.setdefault((key,), number)
    return document


def unknown_keys(model: object, document: Document, location: Location = ()) -> Iterator[str]:
    """Yields a warning for each key, at any depth of a parsed model, that Airlock does not know."""
    if isinstance(model, list):
        for index, item in enumerate(model):
            yield from unknown_keys(item, document, (*location, index))
    if isinstance(model, LenientModel):
        fields = type(model).model_fields
        for key in model.model_extra or {}:
            hint = suggest(key, keys_of(type(model)))
            yield f"{document.place(*location, key)}: unknown key '{key}' is ignored. {hint}"
        for name in sorted(model.model_fields_set & fields.keys()):
            yield from unknown_keys(getattr(model, name), document, (*location, fields[name].alias or name))


def unsupported(place: str | Path, feature: str) -> UnsupportedTask:
    """Returns the error for a task that needs a feature which Airlock lacks."""
    return UnsupportedTask(place, feature)


def starting_files(folder: Path, *hidden: str, modes: bool = True) -> dict[str, Entry]:
    """Reads a folder as a template. The `hidden` paths, agents' notes and .git folders are left out."""
    left_out = (*hidden, *NOTE_FOLDERS)
    return read_tree(folder, lambda path: path in left_out or Path(path).name == ".git", modes=modes)


def _parse(path: Path, text: str, language: str, loads: Callable[[str], Any]) -> Document:
    try:
        data = loads(text)
    except RecursionError:
        raise _too_big(path) from None
    except ValueError as error:
        raise _syntax_error(path, text, language, error) from None
    if _exceeds_limits(data):
        raise _too_big(path)
    return Document(path, data)


def _exceeds_limits(data: Any) -> bool:
    """Walks the data one level at a time, to see whether it nests too deep or has too many values."""
    level = [data]
    value_count = 0
    for _ in range(MAX_DEPTH + 1):
        level = [child for value in level for child in _children(value)]
        value_count += len(level)
    return bool(level) or value_count > MAX_VALUES


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _syntax_error(path: Path, text: str, language: str, error: ValueError) -> BadInput:
    found = re.search(r"line (\d+)", str(error))
    line = int(found[1]) if found else 1
    place = f"{path}:{line}" if found else path
    fix = pasting_fix(text, line) or _json_fix(error, text) or "Check the quotes, commas and brackets there"
    return BadInput(f"{place}: is not valid {language} ({error}). {fix}.")


def _json_fix(error: ValueError, text: str) -> str | None:
    """Returns the fix for the slips that people most often make in JSON, if the error is one of them."""
    if not isinstance(error, json.JSONDecodeError):
        return None
    if not text.strip():
        return "The file is empty: save it again"
    if text.startswith(("//", "/*"), error.pos):
        return "Remove the comment, since JSON has none"
    # Depending on the version of Python, the error points at the comma or at the bracket after it.
    last_comma = text.rfind(",", 0, error.pos + 1)
    if last_comma >= 0 and _COMMA_BEFORE_BRACKET.match(text, last_comma):
        return "Remove the comma after the last item"
    return None


def _too_big(path: Path) -> BadInput:
    return BadInput(f"{path}: has over {MAX_VALUES} values or nests over {MAX_DEPTH} levels. Flatten it.")
