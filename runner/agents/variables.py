"""Reads an agent's variables from --env and --secret, and finds the secrets that its settings spell out."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values

from runner import secrets
from runner.agents.config import AgentConfig
from runner.errors import BadInput
from runner.files import decode
from runner.gateway.providers import PROVIDERS
from runner.masking import Masker
from runner.masking.reversible import ReversibleMasker
from runner.task.tree import Entry, Tree

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ENV_FILE = re.compile(r"(?:^|/)(?:\.env(?:\.(?!example|sample|template)[\w.-]+)?|[^/]+\.env)$")
# A host variable that nobody passed counts only if its value is too long to occur by chance.
_SHORTEST_UNNAMED = 12


class GivenVariables(NamedTuple):
    """Holds the `env` and the `secrets` of an AgentConfig, as the flags gave them."""

    env: dict[str, str | None]
    secrets: list[str]


def from_flags(env_flags: Sequence[str], secret_flags: Sequence[str]) -> GivenVariables:
    env: dict[str, str | None] = {}
    declared = []
    given = [("--env", item) for item in env_flags] + [("--secret", item) for item in secret_flags]
    for flag, item in given:
        name, has_value, value = item.partition("=")
        if not _NAME.fullmatch(name):
            raise BadInput(f"{flag} {name!r} is not a variable's name. Write it like {flag} NAME.")
        length = len(value if has_value else os.environ.get(name, ""))
        is_declared = flag == "--secret" or (secrets.has_secret_name(name) and length >= secrets.SHORTEST)
        if is_declared and has_value and name in _key_variables():
            raise BadInput(f"The gateway reads {name} too, so a flag cannot set it. Export it instead.")
        if is_declared:
            declared.append(name)
        if has_value or not is_declared:
            env[name] = value if has_value else None
    return GivenVariables(env, list(dict.fromkeys(declared)))


def secrets_in_files(files: Tree) -> list[str]:
    """Returns the variables for the values in an agent's .env files, and for the host's keys in any file."""
    in_env_files = [name for entry in _env_files(files) for name in _register_env_file(entry.read())]
    masker = ReversibleMasker(_host_keys().secrets)
    if masker.secrets:
        for entry in files.values():
            with entry.open() as content:
                # Masking a file records in `masker.used` which secrets it holds.
                for _ in masker.file(content):
                    pass
    return list(dict.fromkeys([*in_env_files, *sorted(masker.used)]))


def env_file_paths(files: Tree) -> list[str]:
    return [str(entry.content.resolve()) for entry in _env_files(files) if isinstance(entry.content, Path)]


def recall_env_files(paths: Sequence[str]) -> None:
    """Makes the secrets of those .env files that are still there known to this process."""
    for path in paths:
        with suppress(OSError):
            list(_register_env_file(Path(path).read_bytes()))


def without_secrets(config: AgentConfig, in_files: Sequence[str], of_tasks: Masker) -> AgentConfig:
    """Returns the config as it may be stored, with a placeholder for each secret that it spells out."""
    settings: list[Mapping[str, str | None]] = [config.env, *(program.env for program in config.programs)]
    settings += _settings_of_variants(config)
    written_out = [
        _register(name, value)
        for variables in settings
        for name, value in variables.items()
        if value and (name in config.secrets or secrets.looks_secret(name, value))
    ]
    config = config.model_copy(update={"masked": list(dict.fromkeys([*written_out, *in_files]))})
    masker = ReversibleMasker((config.masker() | of_tasks | _host_keys()).secrets)
    masked = config.with_texts(masker.text)
    names = list(dict.fromkeys([*config.masked, *sorted(masker.used)]))
    return masked.model_copy(update={"masked": names}) if names else config


def _settings_of_variants(config: AgentConfig) -> Iterator[Mapping[str, str]]:
    """Yields the values that a variant spells out, each under a name that says whether it is a secret."""
    for variant in config.variants:
        yield from ({"ARGUMENT": word} for word in variant.args)
        for server in variant.servers:
            values = [*server.env.items(), *(("ARGUMENT", word) for word in server.args), ("URL", server.url)]
            for header, value in server.headers.items():
                is_login = header.lower() == "authorization"
                values.append(("MCP_TOKEN", value.split(" ")[-1]) if is_login else (header.upper(), value))
            for name, text in values:
                if text and not secrets.referenced_in([text]):
                    yield {re.sub(r"\W", "_", name, flags=re.ASCII): text}


def _register(name: str, value: str) -> str:
    """Registers a secret that was written out, and returns the name of the variable that stands for it."""
    # A later run must not take the host's own API key for a different one that an agent's file held.
    clashes_with_host_key = name in _key_variables() and os.environ.get(name) != value
    if clashes_with_host_key or not _NAME.fullmatch(name):
        name = f"AGENT_{name}"
    return secrets.register(name, value)


def _env_files(files: Tree) -> list[Entry]:
    return [entry for path, entry in files.items() if entry.kind == "file" and _ENV_FILE.search(path)]


def _register_env_file(data: bytes) -> Iterator[str]:
    """Registers each value of a .env file that is long enough to be a secret, and yields its variable."""
    text = io.StringIO(decode(data))
    for name, value in dotenv_values(stream=text, interpolate=False).items():
        if value and len(value) >= secrets.SHORTEST and "\0" not in value:
            yield _register(re.sub(r"\W", "_", name, flags=re.ASCII), value)


def _host_keys() -> Masker:
    return secrets.masker_for(secrets.secret_names_on_host(), _SHORTEST_UNNAMED)


def _key_variables() -> set[str]:
    return {provider.key_variable for provider in PROVIDERS.values()}
