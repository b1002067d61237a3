"""Fills in the variables of a Compose file, as far as that can be done without the host's environment."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from runner.documents import Location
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
# Under these keys of a service, the host's variables are filled in when a trial starts.
_KEYS_FILLED_LATER = (("environment",), ("command",), ("entrypoint",), ("healthcheck", "test"))


def read_env_file(path: Path) -> dict[str, str]:
    """Returns the variables of a .env file, with each ${ escaped, so that it stays as it is written."""
    values = dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    return {name: value.replace("${", "$${") for name, value in values.items() if value is not None}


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
    is_filled_later = any(location[2 : 2 + len(keys)] == keys for keys in _KEYS_FILLED_LATER)
    return _fill(value, {**known, **_HARBOR_VARIABLES}, is_filled_later)


def _fill(text: str, known: Mapping[str, str], is_filled_later: bool) -> str:
    def replacement(found: re.Match[str]) -> str:
        name = found["bare"] or found["braced"]
        if not name:
            return found[0] if found["brace"] and is_filled_later else found[0][1:]
        has_fallback = found["operator"] in ("-", ":-")
        if known.get(name) or (name in known and found["operator"] != ":-"):
            return known[name]
        if not has_fallback:
            return f"${{{name}}}"
        fallback = _fill(found["argument"], known, is_filled_later=False)
        return f"${{{name}:-{fallback}}}" if is_filled_later and name not in known else fallback

    return _VARIABLE.sub(replacement, text)
