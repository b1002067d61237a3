"""Reads YAML that people wrote into a model, with errors that name the file, the line and the fix.

Scalars stay text until the model asks for a number or a boolean, so `no` and `1.10` mean what they say.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import PydanticCustomError

from runner.errors import BadInput, suggest
from runner.files import MAX_TEXT_BYTES, read_text

MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_EXPANDED_CHARACTERS = 8 << 20

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Strict(BaseModel):
    """The base of every model that people write by hand."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def error_at(key: str, message: str) -> ValidationError:
    """For a validator of a whole mapping to raise, so that the message has the line of one key."""
    problem = PydanticCustomError("whole_message", "{message}", {"message": message})
    return ValidationError.from_exception_data("", [{"type": problem, "loc": (key,), "input": key}])


@dataclass
class Document:
    path: Path
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    # The length of all its text, once aliases are expanded.
    characters: int = 0

    def place(self, *location: str | int) -> str:
        """`file:line` of a key, or of the nearest key above it."""
        while location and location not in self.lines:
            location = location[:-1]
        return f"{self.path}:{self.lines.get(location, 1)}" if self.lines else str(self.path)

    def parse(self, model: type[Model]) -> Model:
        try:
            return model.model_validate({} if self.data is None else self.data)
        except ValidationError as error:
            raise BadInput("\n".join(self._explain(model, problem) for problem in error.errors())) from None

    def _explain(self, model: type[BaseModel], problem: Mapping[str, Any]) -> str:
        location, kind = problem["loc"], problem["type"]
        place = self.place(*location)
        if kind == "extra_forbidden":
            return f"{place}: unknown key '{location[-1]}'. {suggest(location[-1], _keys(model, location))}"
        if kind == "whole_message":
            return f"{place}: {problem['msg']}"
        key = ".".join(map(str, location))
        if kind == "missing":
            return f"{place}: '{key}' is missing. Add it."
        if problem["input"] is None:
            return (
                f"{place}: '{key}' has no value. Give it one, or drop the key. "
                "Put quotes around text that starts with # or is the word null."
            )
        message = _PLAINER.get(kind) or problem["msg"].removeprefix("Value error, ").replace("Input ", "", 1)
        return f"{place}: {key + ': ' if key else ''}{message.rstrip('.')}{'' if message[-1] == '?' else '.'}"


_PLAINER = {
    "model_type": "should be a mapping. Write it as `key: value` lines",
    "dict_type": "should be a mapping. Write it as `key: value` lines",
    "list_type": "should be a list. Write it like [one, two]",
    "too_short": "has too few entries. Add one",
    "string_type": "should be text. Put it in quotes",
}


def _keys(model: type[BaseModel], location: Location) -> list[str]:
    for step in location[:-1]:
        if step in model.model_fields:
            model = next(_models_in(model.model_fields[str(step)].annotation), model)
    return [info.alias or name for name, info in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)


def read_yaml(path: Path, *, typed: bool = False, limit: int = MAX_TEXT_BYTES) -> Document:
    """With `typed`, numbers and booleans are read as YAML defines them: for files that no model describes."""
    text = read_text(path, limit)
    document = Document(path)
    try:
        _refuse_deep_nesting(path, text)
        if root := yaml.compose(text, _Loader):
            document.data = _convert(root, (), document)
        if typed:
            document.data = yaml.safe_load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
        has_tab = "\t" in "".join(text.split("\n")[line : line + 1])
        fix = "Indent with spaces, not tabs" if has_tab else pasting_fix(text, line + 1)
        fix = fix or "Check the indentation, and quote text with : or #, or that starts with * or !"
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise BadInput(f"{path}:{line + 1}: is not valid YAML ({problem}). {fix}.") from None
    return document


def pasting_fix(text: str, line: int) -> str | None:
    """For a syntax error on `line` that comes of copying from a page, and is hard to see."""
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines around it"
    lines = text.split("\n")
    # A parser may stumble only on the next line.
    for number in range(min(line, len(lines)), max(line - 2, 0), -1):
        if "\xa0" in lines[number - 1]:
            return f"Line {number} has a no-break space. Type a plain one"
    return None


def load_yaml(path: Path, model: type[Model]) -> Model:
    return read_yaml(path).parse(model)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # Outside double quotes, PyYAML writes U+0085 as it is, and reads it back as another line break.
        return super().represent_scalar(tag, value, '"' if "\x85" in value else style)


def dump_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _refuse_deep_nesting(path: Path, text: str) -> None:
    # The composer recurses in C, where deep nesting would crash the process.
    depth = 0
    try:
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                mark: Any = event.start_mark
                break
        else:
            return
    except yaml.MarkedYAMLError as error:
        # Newer libyaml reads ahead, and meets a limit of its own first.
        if "nesting depth" not in str(error.problem):
            raise
        mark = error.problem_mark
    raise BadInput(f"{path}:{mark.line + 1}: nests over {MAX_DEPTH} levels. Flatten it.")


def _count_text(text: str, location: Location, document: Document) -> None:
    document.characters += len(text)
    if document.characters > MAX_EXPANDED_CHARACTERS:
        raise BadInput(
            f"{document.place(*location[:-1])}: expands to over {MAX_EXPANDED_CHARACTERS >> 20} MiB of text. "
            "Use fewer aliases."
        )


def _convert(node: yaml.Node, location: Location, document: Document) -> Any:
    document.lines.setdefault(location, node.start_mark.line + 1)
    if len(document.lines) > MAX_VALUES or len(location) > MAX_DEPTH:
        raise BadInput(
            f"{document.place(*location)}: expands to over {MAX_VALUES} values or {MAX_DEPTH} levels. "
            "Use fewer aliases."
        )
    if isinstance(node, yaml.ScalarNode):
        _count_text(node.value, location, document)
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_convert(item, (*location, index), document) for index, item in enumerate(node.value)]
    mapping: dict[str, Any] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise BadInput(f"{document.path}:{line}: a key must be text. Quote a value that starts with {{.")
        if key.value in mapping:
            first = document.lines[(*location, key.value)]
            raise BadInput(
                f"{document.path}:{line}: '{key.value}' is also on line {first}. Keep one of them."
            )
        document.lines[(*location, key.value)] = line
        _count_text(key.value, location, document)
        mapping[key.value] = _convert(value, (*location, key.value), document)
    merged = mapping.pop("<<", [])
    for defaults in merged if isinstance(merged, list) else [merged]:
        if not isinstance(defaults, dict):
            raise BadInput(f"{document.place(*location, '<<')}: '<<' needs a mapping. Point it at one.")
        mapping = defaults | mapping
    return mapping
