"""Fills in the variables of a Compose file, as far as that can be done without the host's environment."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from dotenv.parser import parse_stream

from runner.documents import Location
from runner.errors import BadInput
from runner.files import read_text

# Harbor fills these variables from task.toml, so a setting that is just one of them is left to that file.
_VARIABLES_FROM_TASK_TOML = ("${CPUS}", "${MEMORY}", "${MAIN_IMAGE_NAME}", "${PREBUILT_IMAGE_NAME}")
# Harbor always gives these variables the same values.
_HARBOR_VARIABLES = {
    "CONTEXT_DIR": ".",
    "TEST_DIR": "/tests",
    "ENV_AGENT_LOGS_PATH": "/logs/agent",
    "ENV_VERIFIER_LOGS_PATH": "/logs/verifier",
    "ENV_ARTIFACTS_PATH": "/logs/artifacts",
}
# This matches an escaped dollar sign, $NAME, and ${NAME} with or without an operator such as `:-`.
_VARIABLE = re.compile(
    r"\$\$(?P<brace>\{)?|\$(?P<bare>[A-Za-z_]\w*)"
    r"|\$\{(?P<braced>\w+)(?:(?P<operator>:?[-?])(?P<argument>(?:[^{}]|\{[^{}]*\})*))?\}"
)
_COMMAND_KEYS = (("command",), ("entrypoint",), ("healthcheck", "test"))

# This says whether a text takes a variable from the host when a trial starts, and whether the host must then
# have it. In a command, a variable that the host lacks is empty, as Compose has it.
_HostUse = Literal["never", "optional", "required"]


def read_env_file(path: Path, known: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables of a .env file, as task.yaml writes them. A value may use those before it."""
    values: dict[str, str] = {}
    for line in parse_stream(io.StringIO(read_text(path))):
        if line.error:
            raise BadInput(f"{path}:{line.original.line}: is not a variable. Write it like NAME=value.")
        if line.key is None or line.value is None:
            continue
        if line.original.string.partition("=")[2].lstrip().startswith("'"):
            values[line.key] = line.value.replace("${", "$${")
        else:
            values[line.key] = _fill(line.value, {**values, **known}, "required")
    return values


def fill_variables(value: Any, known: Mapping[str, str], location: Location = ()) -> Any:
    """Substitutes Harbor's own variables and the `known` ones throughout a Compose file's data.

    Any other is written as task.yaml writes a variable of the host. Where the host has no say, as in the
    name of an image, it gets its fallback.
    """
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item not in _VARIABLES_FROM_TASK_TOML}
        return {key: fill_variables(item, known, (*location, key)) for key, item in kept.items()}
    if isinstance(value, list):
        return [fill_variables(item, known, location) for item in value]
    if not isinstance(value, str):
        return value
    host_use: _HostUse = "never"
    if location[2:3] == ("environment",):
        host_use = "required"
    elif location[2:] in _COMMAND_KEYS:
        host_use = "optional"
    return _fill(value, {**known, **_HARBOR_VARIABLES}, host_use)


def _fill(text: str, known: Mapping[str, str], host_use: _HostUse) -> str:
    def replacement(found: re.Match[str]) -> str:
        name, operator = found["bare"] or found["braced"], found["operator"]
        if not name:
            return found[0] if found["brace"] and host_use != "never" else found[0][1:]
        if known.get(name) or (name in known and operator != ":-"):
            return known[name]
        if operator not in ("-", ":-"):
            return f"${{{name}:-}}" if host_use == "optional" and not operator else f"${{{name}}}"
        fallback = _fill(found["argument"], known, "never")
        return fallback if host_use == "never" or name in known else f"${{{name}:-{fallback}}}"

    return _VARIABLE.sub(replacement, text)
