"""Reads YAML that people wrote into a model, with errors that name the file, the line and the fix.

Scalars stay text until the model asks for a number or a boolean, so `no` and `1.10` mean what they say.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError

from runner.errors import BadInput, suggest
from runner.files import MAX_TEXT_BYTES, read_text

MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_EXPANDED_CHARACTERS = 8 << 20
_GENERAL_SYNTAX_FIX = "Check the indentation, and quote text with : or #, or that starts with * or !"

# A location is the keys and list indexes that lead from the top of a document to one value.
Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)
# PyYAML has its faster C loader only where it was built with libyaml.
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Strict(BaseModel):
    """Serves as the base class of every model that people write by hand. It refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def fix_for_unknown_key(cls, key: str) -> str:
        """Returns a sentence that says what to do about a key that this model does not have."""
        return suggest(key, keys_of(cls))


def keys_of(model: type[BaseModel]) -> list[str]:
    """Returns a model's keys as a file spells them."""
    return [info.alias or name for name, info in model.model_fields.items()]


def error_at(key: str, message: str) -> ValidationError:
    """Returns an error that points at one key's line, for the validator of a whole mapping to raise."""
    problem = PydanticCustomError("whole_message", "{message}", {"message": message})
    return ValidationError.from_exception_data("", [{"type": problem, "loc": (key,), "input": key}])


@dataclass
class Document:
    """Holds the data of a file with the line of each value, so that errors can point into the file."""

    path: Path
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def place(self, *location: str | int) -> str:
        """Returns `file:line` for a location, or for the nearest one above it whose line is known."""
        if not self.lines:
            return str(self.path)
        while location and location not in self.lines:
            location = location[:-1]
        return f"{self.path}:{self.lines.get(location, 1)}"

    def parse(self, model: type[Model]) -> Model:
        """Validates the data as a model. Raises BadInput with one line for each problem."""
        try:
            return model.model_validate({} if self.data is None else self.data)
        except ValidationError as error:
            lines = [
                f"{self.place(*problem['loc'])}: {_explain(model, problem)}" for problem in error.errors()
            ]
            raise BadInput("\n".join(lines)) from None


# These replace pydantic's own messages, by its type of error.
_PLAIN_MESSAGES = {
    "model_type": "should be a mapping. Write it as `key: value` lines",
    "dict_type": "should be a mapping. Write it as `key: value` lines",
    "list_type": "should be a list. Write it like [one, two]",
    "too_short": "has too few entries. Add one",
    "string_type": "should be text. Put it in quotes",
}


def _explain(model: type[BaseModel], problem: ErrorDetails) -> str:
    """Words one of pydantic's errors for the person who wrote the file."""
    location = problem["loc"]
    kind = problem["type"]
    if kind == "extra_forbidden":
        return _explain_unknown_key(model, location)
    if kind == "whole_message":
        return problem["msg"]
    key = ".".join(map(str, location))
    if kind == "missing":
        return f"'{key}' is missing. Add it."
    if problem["input"] is None:
        return (
            f"'{key}' has no value. Give it one, or drop the key. "
            "Put quotes around text that starts with # or is the word null."
        )
    message = _PLAIN_MESSAGES.get(kind) or problem["msg"].removeprefix("Value error, ").replace(
        "Input ", "", 1
    )
    if not message.endswith("?"):
        message = message.rstrip(".") + "."
    return f"{key}: {message}" if key else message


def _explain_unknown_key(model: type[BaseModel], location: Location) -> str:
    for step in location[:-1]:
        if step in model.model_fields:
            model = next(_models_in(model.model_fields[str(step)].annotation), model)
    key = str(location[-1])
    fix = model.fix_for_unknown_key(key) if issubclass(model, Strict) else suggest(key, keys_of(model))
    return f"unknown key '{key}'. {fix}"


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yields the models that a type annotation mentions, such as `Limits` for `list[Limits] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)


def load_yaml(path: Path, model: type[Model]) -> Model:
    return read_yaml(path).parse(model)


def read_yaml(path: Path, *, typed: bool = False, limit: int = MAX_TEXT_BYTES) -> Document:
    """Reads a YAML file of at most `limit` bytes.

    With `typed`, numbers and booleans are read as YAML defines them. Use it where no model gives types.
    """
    text = read_text(path, limit)
    document = Document(path)
    try:
        if line := _first_line_nested_too_deep(text):
            raise BadInput(f"{path}:{line}: nests over {MAX_DEPTH} levels. Flatten it.")
        if root := yaml.compose(text, _Loader):
            document.data = _NodeConverter(document).convert(root, ())
        if typed:
            document.data = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise _syntax_error(path, text, error) from None
    return document


def _first_line_nested_too_deep(text: str) -> int | None:
    """Finds deep nesting before the composer does, which recurses in C and would crash the process."""
    depth = 0
    try:
        for event in yaml.parse(text, _Loader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                return _line_of(event.start_mark)
    except yaml.MarkedYAMLError as error:
        # Newer libyaml reads ahead, and meets a limit of its own first.
        if "nesting depth" in str(error.problem):
            return _line_of(error.problem_mark)
        raise
    return None


def _line_of(mark: Any) -> int:
    """Returns the line of a PyYAML position, counted from 1."""
    return int(mark.line) + 1


def _syntax_error(path: Path, text: str, error: yaml.YAMLError) -> BadInput:
    # A parser's error has a mark and a problem. That of a forbidden character has a position and a reason.
    mark = getattr(error, "problem_mark", None)
    line = _line_of(mark) if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
    problem = getattr(error, "problem", None) or getattr(error, "reason", "")
    lines = text.split("\n")
    if line <= len(lines) and "\t" in lines[line - 1]:
        fix = "Indent with spaces, not tabs"
    else:
        fix = pasting_fix(text, line) or _GENERAL_SYNTAX_FIX
    return BadInput(f"{path}:{line}: is not valid YAML ({problem}). {fix}.")


def pasting_fix(text: str, line: int) -> str | None:
    """Returns the fix for a syntax error on `line`, if the cause is text that was copied from a web page."""
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines around it"
    lines = text.split("\n")
    # A parser may notice a no-break space only on the line after it.
    for number in (line, line - 1):
        if 1 <= number <= len(lines) and "\xa0" in lines[number - 1]:
            return f"Line {number} has a no-break space. Type a plain one"
    return None


class _NodeConverter:
    """Turns PyYAML's nodes into dicts, lists and text, and notes the line of each value in a document.

    It limits the size of the result, since a few aliases can expand to gigabytes.
    """

    def __init__(self, document: Document) -> None:
        self._document = document
        self._characters = 0

    def convert(self, node: yaml.Node, location: Location) -> Any:
        document = self._document
        document.lines.setdefault(location, _line_of(node.start_mark))
        if len(document.lines) > MAX_VALUES or len(location) > MAX_DEPTH:
            raise BadInput(
                f"{document.place(*location)}: expands to over {MAX_VALUES} values or {MAX_DEPTH} levels. "
                "Use fewer aliases."
            )
        if isinstance(node, yaml.ScalarNode):
            self._count_characters(node.value, location)
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*location, index)) for index, item in enumerate(node.value)]
        return self._apply_merge_key(self._convert_mapping(node, location), location)

    def _convert_mapping(self, node: yaml.Node, location: Location) -> dict[str, Any]:
        document = self._document
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = _line_of(key_node.start_mark)
            place = f"{document.path}:{line}"
            if not isinstance(key_node, yaml.ScalarNode):
                raise BadInput(f"{place}: a key must be text. Quote a value that starts with {{.")
            key = key_node.value
            key_location = (*location, key)
            if key in mapping:
                raise BadInput(
                    f"{place}: '{key}' is also on line {document.lines[key_location]}. Keep one of them."
                )
            document.lines[key_location] = line
            self._count_characters(key, location)
            mapping[key] = self.convert(value_node, key_location)
        return mapping

    def _apply_merge_key(self, mapping: dict[str, Any], location: Location) -> dict[str, Any]:
        """Replaces YAML's `<<` key with the entries of the mapping, or mappings, that it names."""
        merged = mapping.pop("<<", [])
        if not isinstance(merged, list):
            merged = [merged]
        for defaults in merged:
            if not isinstance(defaults, dict):
                place = self._document.place(*location, "<<")
                raise BadInput(f"{place}: '<<' needs a mapping. Point it at one.")
            mapping = defaults | mapping
        return mapping

    def _count_characters(self, text: str, location: Location) -> None:
        self._characters += len(text)
        if self._characters > MAX_EXPANDED_CHARACTERS:
            place = self._document.place(*location[:-1])
            raise BadInput(
                f"{place}: expands to over {MAX_EXPANDED_CHARACTERS >> 20} MiB of text. Use fewer aliases."
            )


class _Dumper(yaml.SafeDumper):
    """Writes YAML that reads back as exactly the same text."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # Outside double quotes, PyYAML writes U+0085 as it is, and reads it back as another line break.
        return super().represent_scalar(tag, value, '"' if "\x85" in value else style)


def dump_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
