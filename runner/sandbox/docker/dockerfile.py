"""Builds a Dockerfile, and pulls images."""

import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from docker.errors import APIError
from docker.utils.build import Pattern
from docker.utils.fnmatch import fnmatchcase

from runner.errors import Fault
from runner.files import digest, encoding_of
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker import host_settings as site
from runner.sandbox.docker.container import Container, remove_image
from runner.sandbox.docker.engine import ENGINE_ERRORS, SLOW_SECONDS, Engine, cause_of, connect
from runner.sandbox.docker.owner import IMAGE_LABEL, scope
from runner.sandbox.docker.process import Shell
from runner.sandbox.docker.stream import cut, socket_of
from runner.task.tree import Entry, Tree, ancestors
from runner.text import tail
from runner.units import format_duration

_NEEDS_BUILDKIT = re.compile(
    r"""(?imx) ^\s*RUN\s+--\w+ | ^\s*(COPY|ADD)\s.*--(chmod|link|parents|exclude|checksum)\b
    | ^\s*(RUN|COPY|ADD)\s(.*\s)?<<-?["']?[A-Za-z_]\w*"""
)
_FROM = re.compile(r"(?im)^\s*FROM\s+(?!scratch\b).*$")

_SOURCE_IMAGE = re.compile(r"(?im)^\s*FROM\s+(?:--\S+\s+)*(\S+)|(?:--|,)from=([^\s,]+)")
_STAGE = re.compile(r"(?im)^\s*FROM\s.*\sAS\s+(\S+)")
_ARGUMENT = re.compile(r"""(?im)^\s*ARG\s+(\w+)=["']?([^\s"']*)""")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::-([^}]*))?\}")


def recipe_of(context: Tree) -> str:
    data = context["Dockerfile"].read()
    return data.decode(encoding_of(data), errors="replace").replace("\r\n", "\n")


def source_images(context: Tree) -> list[str]:
    """Returns the names of the images that a Dockerfile starts from or copies from."""
    recipe = recipe_of(context).replace("\\\n", " ")
    arguments: dict[str, str] = {}

    def filled(text: str) -> str:
        return _VARIABLE.sub(lambda found: arguments.get(found[1] or found[2]) or found[3] or "", text)

    for name, value in _ARGUMENT.findall(recipe):
        arguments.setdefault(name, filled(value))
    names = {filled(start or copied).strip("\"'") for start, copied in _SOURCE_IMAGE.findall(recipe)}
    stages = {"scratch", *map(str.lower, _STAGE.findall(recipe))}
    return sorted(name for name in names if name and not name.isdigit() and name.lower() not in stages)


def build(engine: Engine, context: Tree, name: str, seconds: float) -> None:
    """A build that fails for want of the host's mirrors or certificates is run again with them."""
    context, recipe = without_ignored(context), recipe_of(context)
    try:
        _build(engine, context, recipe, name, seconds, site.proxies())
    except Fault as fault:
        if fault.category != "build" or not site.would_help(str(fault)):
            raise
        engine.notify("Building again with this machine's certificates and mirrors.")
        _build_with_site(engine, context, recipe, name, seconds)


def pull(engine: Engine, name: str, patience: float | None = None) -> str | None:
    """Returns why it could not, if so. `patience` bounds the wait for the registry's first answer."""
    engine.check_running()
    try:
        if patience:
            connect(int(patience), engine.api.api_version).inspect_distribution(name)
        events = engine.api.pull(name, stream=True, decode=True)
        return next((str(event["error"]) for event in events if "error" in event), None)
    except ENGINE_ERRORS as error:
        return cause_of(error)


def flatten(container: Container, name: str, changes: Iterable[str] = ()) -> None:
    """Saves a container's files as an image of one layer, with no history."""
    repository, _, tag = name.rpartition(":")
    with container.engine.calling("flatten an image", slow=True) as api:
        import_root(container.engine, api.export(container.name), f"{repository}:{tag}", changes)


def import_root(engine: Engine, archive: Iterator[bytes], name: str, changes: Iterable[str] = ()) -> None:
    repository, _, tag = name.rpartition(":")
    with engine.calling("import an image", slow=True) as api:
        changes = [*changes, f"LABEL {IMAGE_LABEL}={json.dumps(scope())}"]
        answer = api.import_image_from_data(archive, repository, tag, changes)
    if engine.image(name) is None:
        raise Fault("build", f"the engine could not import {name}: {tail(answer, 300)}")


def without_ignored(context: Tree) -> Tree:
    """Applies .dockerignore: the last rule that matches a path, or a folder above it, decides."""
    lines = context.get(".dockerignore", Entry()).read().decode("utf-8-sig", errors="replace").splitlines()
    rules = [Pattern(line.strip()) for line in lines if line.strip() and not line.startswith("#")]

    def is_kept(path: str) -> bool:
        places = (path, *ancestors(path))
        matching = (r for r in reversed(rules) if any(fnmatchcase(p, r.cleaned_pattern) for p in places))
        return next((bool(rule.exclusion) for rule in matching), True)

    return {path: entry for path, entry in context.items() if is_kept(path)}


def _build_with_site(engine: Engine, context: Tree, recipe: str, name: str, seconds: float) -> None:
    lent = {f"{site.FOLDER[1:]}/{path}": entry for path, entry in site.files().items()}
    variables = site.variables()
    lines = [f"COPY {site.FOLDER[1:]} {site.FOLDER}", *(f"ARG {variable}" for variable in variables)]
    recipe = _FROM.sub(lambda found: "\n".join([found[0], *lines]), recipe)
    draft = f"airlock-draft:{digest(name)}"
    _build(engine, {**context, **lent}, recipe, draft, seconds, variables)
    try:
        config = (engine.image(draft) or {})["Config"]
        with Container(engine, draft, privileges=True) as container:
            container.start()
            copies = f"find / -xdev -name {site.FOLDER[1:]} -prune -exec rm -rf {{}} +"
            Shell(container).run(f"{site.RETURN}; {copies}", Deadline(seconds))
            # The layers and the history hold the borrowed settings.
            flatten(container, name, _instructions(config))
    finally:
        remove_image(engine, draft)


def _instructions(config: dict[str, Any]) -> Iterator[str]:
    for variable in config.get("Env") or []:
        key, _, value = variable.partition("=")
        yield f'ENV {key}="' + re.sub(r'([\\"$])', r"\\\1", value) + '"'
    for word, key in (("WORKDIR", "WorkingDir"), ("USER", "User")):
        if config.get(key):
            yield f"{word} {config[key]}"
    for word, key in (("ENTRYPOINT", "Entrypoint"), ("CMD", "Cmd"), ("VOLUME", "Volumes")):
        if config.get(key):
            yield f"{word} {json.dumps(list(config[key]))}"


def _build(
    engine: Engine, context: Tree, recipe: str, name: str, seconds: float, args: dict[str, str]
) -> None:
    files = {**context, "Dockerfile": Entry(recipe.encode())}
    # The task's rules were applied already, but the engine must get the Dockerfile even if it is ignored.
    own_rules = "" if "Dockerfile" in context else "Dockerfile\n"
    upload = Upload().tree("", files | {".dockerignore": Entry(f"{own_rules}.dockerignore\n".encode())})
    builder = _with_buildkit if _NEEDS_BUILDKIT.search(recipe) else _with_api
    stops: list[Callable[[], None]] = []
    with _time_limit(engine, seconds, stops):
        failure = builder(engine, upload, name, args, stops)
    if failure is not None or engine.image(name) is None:
        advice = site.hint(failure or "", engine.build_network)
        output = tail(site.masker().text(failure or ""), 3000)
        raise Fault("build", f"the Dockerfile did not build:\n{output}{advice}")


@contextmanager
def _time_limit(engine: Engine, seconds: float, stops: list[Callable[[], None]]) -> Iterator[None]:
    stopped = threading.Event()

    def stop() -> None:
        stopped.set()
        for call in stops:
            call()

    timer = threading.Timer(seconds, stop)
    timer.daemon = True
    timer.start()
    engine.on_close.add(stop)
    try:
        yield
    finally:
        timer.cancel()
        engine.on_close.discard(stop)
        engine.check_running()
        if stopped.is_set():
            limit = format_duration(seconds)
            raise Fault(
                "build", f"the build took over {limit}. If it needs more, raise limits.build_timeout."
            )


def _with_api(
    engine: Engine, upload: Upload, name: str, args: dict[str, str], stops: list[Callable[[], None]]
) -> str | None:
    log = ""
    with engine.calling("build an image"), connect(SLOW_SECONDS, engine.api.api_version) as api:

        def note_connection(response: Any, **_: object) -> None:
            # The engine drops a build when its connection closes.
            with suppress(AttributeError):
                connection = socket_of(response)
                stops.append(lambda: cut(connection))

        api.hooks["response"].append(note_connection)
        options = {"tag": name, "buildargs": args, "network_mode": engine.build_network}
        options |= {"labels": {IMAGE_LABEL: scope()}, "rm": True, "forcerm": True, "decode": True}  # type: ignore[dict-item]
        try:
            for event in api.build(fileobj=upload.chunks(), custom_context=True, **options):
                log = (log + event.get("stream", ""))[-20_000:]
                if "error" in event:
                    return f"{log}\n{event['error']}"
        except APIError as error:
            return cause_of(error)
    return None


def _with_buildkit(
    engine: Engine, upload: Upload, name: str, args: dict[str, str], stops: list[Callable[[], None]]
) -> str | None:
    command = ["docker", "build", "--progress=plain", f"--tag={name}", f"--network={engine.build_network}"]
    command += [f"--label={IMAGE_LABEL}={scope()}", *(f"--build-arg={key}" for key in args), "-"]
    needs = (
        "It uses a heredoc or a flag of BuildKit, which needs the docker command with its buildx plugin and, "
        f"for heredocs, Docker 23 or later (this engine is {engine.info.get('ServerVersion')})."
    )
    with tempfile.TemporaryFile() as context, tempfile.TemporaryFile() as log:
        context.writelines(upload.chunks())
        context.seek(0)
        env = os.environ | args | {"DOCKER_BUILDKIT": "1", "DOCKER_CLI_HINTS": "false"}
        try:
            process = subprocess.Popen(command, stdin=context, stdout=log, stderr=log, env=env)
        except FileNotFoundError:
            return needs
        stops.append(process.terminate)
        if process.wait() == 0:
            return None
        log.seek(max(log.tell() - 20_000, 0))
        return f"{log.read().decode(errors='replace')}\n{needs}"
