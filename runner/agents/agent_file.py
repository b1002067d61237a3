"""Loads an agent file, with the chain of files that it extends."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from runner.agents.mcp_config import can_describe
from runner.agents.mcp_file import read_mcp_file
from runner.agents.spec import AgentKeys, AgentSpec
from runner.agents.variant import SKILL_FILE, RepoInstructions, Variant
from runner.documents import Document, error_at, read_yaml
from runner.errors import BadInput, suggest
from runner.extensions import is_import_path
from runner.files import bundled, digest, read_text, safe_name
from runner.task.tree import tree_digest

_FILE_NAMES = ("agent.yaml", "agent.yml")
# Arguments can be appended to a command that has none of these.
_COMPOUND_COMMAND = re.compile(r"[\n;&|#()`]")
_FRONT_MATTER = re.compile(r"(?ms)--- *\n(.*?)^--- *$")
_SKILL_NAME = re.compile(r"""(?m)^name *: *["']?(\w[\w .-]{0,63}?)["']? *(?:#.*)?$""")
_AT_VERSION = re.compile(r"(.+)@v?(\d[\w.-]*)(?<!\.yaml)(?<!\.yml)")
_OneOrMore = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class AgentFile(AgentKeys):
    """Describes a command-line agent, or a variant of another agent. Paths are relative to the file."""

    # This command runs in the workspace, with the prompt on stdin. Only a file with `extends` may lack it.
    command: str | None = Field(default=None, min_length=1)
    # This is a built-in agent's name, or another file.
    extends: str | None = Field(default=None, min_length=1)
    instructions: str | None = Field(default=None, min_length=1)
    repo_instructions: RepoInstructions | None = None
    skills: _OneOrMore = []
    mcp: str | None = Field(default=None, min_length=1)
    args: list[str] = []
    files: str | None = Field(default=None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _refuse_likely_mistakes(cls, data: object) -> object:
        keys = data if isinstance(data, dict) else {}
        if "model" in keys:
            raise error_at("model", "an agent file has no `model`. Pass --model, once for each model.")
        for key in ("extends", "instructions", "mcp", "files"):
            value = keys.get(key)
            if isinstance(value, dict) or (isinstance(value, str) and re.search("[\n\0]", value)):
                raise error_at(key, f"{key}: should be a path. Put the text in a file, and name that.")
        return data


_VARIANT_KEYS = AgentFile.model_fields.keys() - AgentKeys.model_fields.keys() - {"command"}


@dataclass(frozen=True)
class Extension:
    """Holds all that a chain of files changes in the agent at its end."""

    variant: Variant
    # These keys of the base get other values. `env` is added to the base's.
    keys: dict[str, Any] = field(default_factory=dict)

    def applied_to(self, program: AgentSpec) -> AgentSpec:
        """Raises BadInput that names whatever the program cannot take."""
        variant = self.variant
        if program.variant:
            raise BadInput(
                f"{variant.name} cannot be added to {program.variant.name}. Use `extends` for that."
            )
        keys = self.keys | {"variant": variant, "env": program.env | self.keys.get("env", {})}
        # The name says which install the program has.
        if self.keys.keys() & {"install", "pypi"}:
            keys["name"] = variant.name
        elif version := self.keys.get("version"):
            program = program.at_version(version)
        program = program.model_copy(update=keys)
        for key, fix in _refusals(program, variant):
            raise BadInput(f"{variant.name}: {program.name} cannot take `{key}`. {fix}")
        return program.model_copy(update={"command": _with_arguments(program.command, variant.args)})


@dataclass(frozen=True)
class LoadedAgent:
    """Holds what --agent names: a program or the name of an agent class, and what a variant adds to it."""

    base: AgentSpec | str
    extension: Extension | None = None
    # An agent class is to run its own program in this version.
    version: str | None = None


def built_in_agent_files() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(bundled("images").glob("agents/*/agent.yaml"))}


def load_agent_spec(source: str) -> AgentSpec:
    """Loads a built-in agent, a file, or a folder's agent.yaml, as one program."""
    loaded = load_agent_source(source)
    if isinstance(loaded.base, str):
        raise BadInput(f"{source}: only a command-line agent can be used here, and {loaded.base} is a class.")
    return loaded.extension.applied_to(loaded.base) if loaded.extension else loaded.base


def load_agent_source(source: str, class_names: Collection[str] = ()) -> LoadedAgent:
    """Follows `extends` to its end. In BASE+FILE, BASE takes the place of the agent at that end."""
    new_base, plus, rest = source.partition("+")
    if not plus or Path(source).expanduser().exists():
        return _combine(list(_chain(source, class_names)))
    links = [link for link in _chain(rest, class_names) if isinstance(link, _Link) and not link.keys.command]
    # The version of the base that is replaced means nothing to the new one.
    links = [link for link in links if not link.only_sets_version]
    if not links:
        raise BadInput(f"{source}: {rest} is no variant. Name a file that has `extends`, and no `command`.")
    name = f"{_name_of_source(new_base)}+{links[0].name}"
    return _combine([*links, *_chain(new_base, class_names)], name)


def _name_of_source(source: str) -> str:
    """A label has the model after an @, so a version follows a hyphen there."""
    found = _AT_VERSION.fullmatch(source)
    return f"{Path(found[1]).stem}-{found[2]}" if found else Path(source).stem


@dataclass(frozen=True)
class _Link:
    """Holds one file of a chain."""

    document: Document
    keys: AgentFile
    only_sets_version: bool = False

    @property
    def name(self) -> str:
        file = self.document.path
        return self.keys.name or (file.resolve().parent.name if file.name in _FILE_NAMES else file.stem)

    def path(self, key: str, text: str) -> Path:
        """Returns the existing file or folder that one of the file's keys names."""
        path = self.document.path.parent / Path(text).expanduser()
        if not path.exists():
            raise self.error(key, f"{path} does not exist. Check the path, which is relative to this file.")
        return path.resolve()

    def error(self, key: str, message: str) -> BadInput:
        return BadInput(f"{self.document.place(key)}: {key}: {message}")


def _chain(source: str, class_names: Collection[str]) -> Iterator[_Link | str]:
    """Yields the file that `source` names, and each that it extends. The last may be the name of a class."""
    links: list[_Link] = []
    while source not in class_names and not is_import_path(source):
        if found := _AT_VERSION.fullmatch(source):
            # NAME@VERSION stands for a file with these three keys.
            keys = AgentFile(name=_name_of_source(source), extends=found[1], version=found[2])
            yield _Link(Document(Path(source)), keys, only_sets_version=True)
            source = found[1]
            continue
        try:
            file = _find(source, links[-1].document.path.parent if links else Path(), class_names)
        except BadInput as error:
            raise links[-1].error("extends", str(error)) if links else error from None
        if any(file.samefile(link.document.path) for link in links):
            circle = " -> ".join([*(link.document.path.name for link in links), file.name])
            raise links[-1].error("extends", f"this goes in a circle ({circle}). Extend another agent.")
        document = read_yaml(file)
        links.append(_Link(document, document.parse(AgentFile)))
        yield links[-1]
        if links[-1].keys.extends is None:
            return
        source = links[-1].keys.extends
    yield source


def _find(source: str, folder: Path, class_names: Collection[str]) -> Path:
    known = built_in_agent_files()
    path = folder / Path(source).expanduser()
    for candidate in (known.get(source, path), *(path / name for name in _FILE_NAMES)):
        if candidate.is_file() and candidate.suffix == ".md":
            raise BadInput(f"{path} is no agent file. Name it under `instructions` in a variant's YAML file.")
        if candidate.is_file():
            return candidate
    if path.suffix in (".yaml", ".yml") or "/" in source:
        raise BadInput(f"{path}: there is no such agent file. Check the path.")
    if os.path.isfile(f"{path}.yaml"):
        raise BadInput(f"There is no agent '{source}'. Did you mean '{source}.yaml'?")
    raise BadInput(f"There is no agent '{source}'. {suggest(source, {*known, *class_names})}")


def _combine(chain: Sequence[_Link | str], name: str = "") -> LoadedAgent:
    links = [link for link in chain if isinstance(link, _Link)]
    last = chain[-1]
    base = last if isinstance(last, str) else _program_of(last)
    if len(chain) == 1 and not any(_VARIANT_KEYS & link.keys.model_fields_set for link in links):
        return LoadedAgent(base)
    variant = Variant(name=name or links[0].name)
    keys: dict[str, Any] = {}
    for link in reversed(links):
        variant = _with_additions(variant, link)
        if link is not last:
            own = {
                key: getattr(link.keys, key) for key in link.keys.model_fields_set - _VARIANT_KEYS - {"name"}
            }
            keys |= own | {"env": keys.get("env", {}) | link.keys.env}
    if variant.repo_instructions == "replace" and not variant.instructions:
        raise links[0].error(
            "repo_instructions", "`replace` needs `instructions`. Add them, or write `remove`."
        )
    files = variant.read_files()
    folder = f"{safe_name(variant.name)}-{digest(tree_digest(files))[:8]}"
    summary = dict(variant.describe_files(files))
    summary |= {key: str(value) for key, value in keys.items() if key not in ("env", "description")}
    summary |= {f"env {name}": value for name, value in keys.get("env", {}).items()}
    stored = {"folder": folder, "summary": summary}
    version = keys.pop("version", None) if isinstance(base, str) else None
    return LoadedAgent(base, Extension(variant.model_copy(update=stored), keys), version)


def _program_of(link: _Link) -> AgentSpec:
    if link.keys.command is None:
        raise BadInput(
            f"{link.document.place()}: 'command' is missing. Add it, or name an agent in `extends`."
        )
    return AgentSpec(**link.keys.model_dump(exclude=_VARIANT_KEYS) | {"name": link.name})


def _with_additions(variant: Variant, link: _Link) -> Variant:
    """Instructions replace those of the files before. All else adds to theirs."""
    keys = link.keys
    files = list(variant.files)
    servers = {server.name: server for server in variant.servers}
    if keys.files:
        files.append(("", str(link.path("files", keys.files))))
    if keys.mcp:
        found = read_mcp_file(
            link.path("mcp", keys.mcp), [Path(source) for _, source in files if Path(source).is_dir()]
        )
        servers |= {server.name: server for server in found.servers}
        files += found.scripts
    instructions = str(link.path("instructions", keys.instructions)) if keys.instructions else None
    changes = {
        "instructions": instructions or variant.instructions,
        "repo_instructions": keys.repo_instructions or variant.repo_instructions,
        "skills": variant.skills | dict(_skills_of(link)),
        "servers": list(servers.values()),
        "args": [*variant.args, *keys.args],
        "files": files,
    }
    return variant.model_copy(update=changes)


def _skills_of(link: _Link) -> Iterator[tuple[str, str]]:
    """Yields each skill's name and folder. An entry is a skill's folder, its file, or a folder of skills."""
    for entry in link.keys.skills:
        path = link.path("skills", entry)
        candidates = [path] if path.name == SKILL_FILE else [path / SKILL_FILE]
        if not candidates[0].is_file():
            candidates = sorted(path.glob(f"*/{SKILL_FILE}"))
        if not candidates:
            raise link.error(
                "skills", f"{path} has no {SKILL_FILE}. Name a skill's folder, or a folder of skills."
            )
        for file in candidates:
            yield _name_of_skill(link, file), str(file.parent.resolve())


def _name_of_skill(link: _Link, file: Path) -> str:
    """Agents call a skill by its `name`. They accept front matter that is no valid YAML, so this does too."""
    front_matter = _FRONT_MATTER.match(read_text(file))
    if not front_matter or not re.search(r"(?m)^description *:", front_matter[1]):
        raise link.error(
            "skills",
            f"{file} has no description, without which an agent may skip it. "
            "Start it with `name:` and `description:` between two lines of ---.",
        )
    name = _SKILL_NAME.search(front_matter[1])
    return name[1] if name else file.parent.name


def _refusals(program: AgentSpec, variant: Variant) -> Iterator[tuple[str, str]]:
    """Yields each key of a variant that the program cannot take, with the fix."""
    needs = {
        "instructions": (
            variant.instructions and variant.repo_instructions != "replace",
            "instructions_path",
        ),
        "repo_instructions": (variant.repo_instructions != "keep", "repo_instructions_paths"),
        "skills": (variant.skills, "skills_path"),
        "mcp": (variant.servers and not program.gets_servers_by_protocol, "mcp_path"),
    }
    for key, (is_used, needed_key) in needs.items():
        if is_used and not getattr(program, needed_key):
            yield key, f"Drop that key, or add `{needed_key}` to say where the agent reads it."
    for server in variant.servers:
        if not can_describe(program.mcp_format, server):
            yield "mcp", f"It lacks the transport {server.transport}. Give the server {server.name} another."
    if variant.args and "$@" not in program.command and _COMPOUND_COMMAND.search(program.command.strip()):
        yield "args", 'Put "$@" in its command, where they are to go.'


def _with_arguments(command: str, arguments: Sequence[str]) -> str:
    if not arguments:
        return command
    words = shlex.join(arguments)
    return f"set -- {words}\n{command}" if "$@" in command else f"{command.strip()} {words}"
