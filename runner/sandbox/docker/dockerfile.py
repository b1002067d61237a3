"""Reads the Dockerfile and the .dockerignore of a build context, without the engine."""

import re
from collections.abc import Iterable, Sequence

from docker.utils.build import Pattern
from docker.utils.fnmatch import fnmatchcase

from runner.files import decode
from runner.task.tree import Entry, Tree, ancestors

_BUILDKIT_FEATURE = re.compile(
    r"""(?imx) ^\s*RUN\s+--\w+ | ^\s*(COPY|ADD)\s.*--(chmod|link|parents|exclude|checksum)\b
    | ^\s*(RUN|COPY|ADD)\s(.*\s)?<<-?["']?[A-Za-z_]\w*"""
)
_FROM_LINE = re.compile(r"(?im)^\s*FROM\s+(?!scratch\b).*$")
# The first group is the image after FROM, and the second is that of a `--from=` or a mount's `from=`.
_SOURCE_IMAGE = re.compile(r"(?im)^\s*FROM\s+(?:--\S+\s+)*(\S+)|(?:--|,)from=([^\s,]+)")
_STAGE_NAME = re.compile(r"(?im)^\s*FROM\s.*\sAS\s+(\S+)")
_ARGUMENT = re.compile(r"""(?im)^\s*ARG\s+(\w+)=["']?([^\s"']*)""")
# This matches $NAME, ${NAME} and ${NAME:-DEFAULT}.
_VARIABLE = re.compile(r"\$(?P<bare>\w+)|\$\{(?P<braced>\w+)(?::-(?P<default>[^}]*))?\}")


def text_of(context: Tree) -> str:
    """Returns the text of the context's Dockerfile."""
    return decode(context["Dockerfile"].read()).replace("\r\n", "\n")


def starts_from(context: Tree, repository: str) -> bool:
    """Returns True if a FROM line of the Dockerfile names this repository."""
    return re.search(rf"(?im)^\s*FROM\s.*\b{repository}\b", text_of(context)) is not None


def source_images(context: Tree) -> list[str]:
    """Returns the names of the images that the Dockerfile starts from or copies from."""
    text = text_of(context).replace("\\\n", " ")
    arguments: dict[str, str] = {}

    def value_of(variable: re.Match[str]) -> str:
        name = variable["bare"] or variable["braced"]
        return arguments.get(name) or variable["default"] or ""

    for name, value in _ARGUMENT.findall(text):
        arguments.setdefault(name, _VARIABLE.sub(value_of, value))
    stages = {"scratch", *map(str.lower, _STAGE_NAME.findall(text))}
    images = set()
    for started_from, copied_from in _SOURCE_IMAGE.findall(text):
        name = _VARIABLE.sub(value_of, started_from or copied_from).strip("\"'")
        is_stage = name.isdigit() or name.lower() in stages
        if name and not is_stage:
            images.add(name)
    return sorted(images)


def needs_buildkit(text: str) -> bool:
    """Returns True if a Dockerfile has a heredoc or a flag that the engine's classic builder lacks."""
    return _BUILDKIT_FEATURE.search(text) is not None


def with_global_arguments(text: str, names: Iterable[str]) -> str:
    """Declares arguments for the FROM lines of a Dockerfile, after its opening comments and directives."""
    declarations = "".join(f"ARG {name}\n" for name in names)
    return re.sub(r"\A(\s*#.*\n)*", lambda comments: comments[0] + declarations, text)


def insert_after_from(text: str, lines: Sequence[str]) -> str:
    """Adds lines to the start of each stage of a Dockerfile, except for stages that start from scratch."""
    return _FROM_LINE.sub(lambda found: "\n".join([found[0], *lines]), text)


def without_ignored(context: Tree) -> Tree:
    """Applies .dockerignore: the last rule that matches a path, or a folder above it, decides."""
    lines = decode(context.get(".dockerignore", Entry()).read()).splitlines()
    rules = [Pattern(line.strip()) for line in lines if line.strip() and not line.startswith("#")]

    def is_kept(path: str) -> bool:
        path_and_parents = (path, *ancestors(path))
        for rule in reversed(rules):
            if any(fnmatchcase(candidate, rule.cleaned_pattern) for candidate in path_and_parents):
                # The SDK calls a rule that starts with ! an exclusion.
                return bool(rule.exclusion)
        return True

    return {path: entry for path, entry in context.items() if is_kept(path)}
