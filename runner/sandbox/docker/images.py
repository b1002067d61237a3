"""A task's image: named by a digest of its inputs, and built once."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.errors import Fault
from runner.files import digest
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker import dockerfile, layer
from runner.sandbox.docker import host_settings as site
from runner.sandbox.docker.base_image import ALIAS, base_name, ensure_base
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.owner import scope
from runner.sandbox.docker.process import Shell
from runner.sandbox.docker.space import warn_of_low_disk
from runner.sandbox.model import BuiltImage, Layout
from runner.sandbox.task_image import uses_harbor_paths
from runner.task.git import git
from runner.task.model import NOTE_FOLDERS, Task
from runner.task.tree import ancestors, modes_of, read_tree, tree_digest, write_tree
from runner.text import tail

# Raise it when the same inputs would give another image.
_RECIPE = 3
_SHAPING = {"setup", "workdir", "user", "git"}
_GIT_IDENTITY = "[user]\n\tname = agent\n\temail = agent@localhost\n"
_EXCLUDED = "".join(f"/{name}/\n" for name in NOTE_FOLDERS) + "__pycache__/\n.pytest_cache/\n"
# The date is fixed so that the commit's id is the same on every machine.
_DATES = "export GIT_AUTHOR_DATE=2000-01-01T00:00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00:00Z"
_COMMIT = (
    "git -c gc.auto=0 -c user.name=task -c user.email=task@localhost "
    "commit -q --no-verify --allow-empty -m 'Start of the task'"
)
_FIRST_COMMIT = f"git init -q --template= && git symbolic-ref HEAD refs/heads/main && git add -A && {_COMMIT}"
# What `setup` or template/ changed is part of the start, and must not look like the agent's work.
_COMMIT_IF_CHANGED = f"git add -A && {{ git diff --cached --quiet || {_COMMIT}; }}"


class ImageDetails(Layout):
    """Holds what Airlock knows about a task's image. It is kept in the image's comment."""

    # These are the ids of the images that the task's Dockerfile drew on, by name.
    sources: dict[str, str] = {}


def ensure_image(engine: Engine, task: Task) -> BuiltImage:
    parent = _parent_name(engine, task)
    shaping = task.spec.model_dump_json(include=_SHAPING)
    files = task.visible_digest, modes_of(task.template), modes_of(task.context)
    name = f"airlock-task:{digest(_RECIPE, scope(), parent, files, shaping, uses_harbor_paths(task))}"
    found = _up_to_date(engine, task, name)
    if found is None:
        with engine.lock(name):
            if _up_to_date(engine, task, name) is None:
                warn_of_low_disk(engine)
                parent = _ensure_parent(engine, task, parent)
                engine.notify(f"Building the image of {task.name}.")
                _build(engine, task, parent, name)
        found = engine.image(name)
    if found is None:
        raise Fault("engine", f"the image of {task.name} was removed as soon as it was built", transient=True)
    return BuiltImage(found["Id"], Layout.model_validate_json(found["Comment"]))


@contextmanager
def workshop(engine: Engine, image: str, seconds: float, **options: Any) -> Iterator[Shell]:
    """A started container for build steps: root, with the build network and the host's settings on loan."""
    network = {"default": "open"}.get(engine.build_network, engine.build_network)
    with Container(
        engine, image, lifetime=seconds + 60, network=network, privileges=True, **options
    ) as container:
        container.put(Upload().folder(site.FOLDER).tree(site.FOLDER, site.files()))
        container.start()
        yield Shell(container, env=site.variables())


def run_step(shell: Shell, command: str, clock: Deadline, what: str) -> None:
    done = shell.run(command, clock)
    if done.code is None:
        raise Fault("build", f"{what} took too long. If it needs more time, raise limits.build_timeout.")
    if done.code:
        output = tail(site.masker()(done.output), 3000)
        advice = site.hint(output, shell.container.engine.build_network)
        raise Fault("build", f"{what} exited with {done.code}:\n{output}{advice}")


def _up_to_date(engine: Engine, task: Task, name: str) -> dict[str, Any] | None:
    """Returns the image, unless the engine lacks it or an image that its Dockerfile names was replaced."""
    found = engine.image(name)
    if found is None:
        return None
    built_from = ImageDetails.model_validate_json(found["Comment"]).sources
    return found if _source_ids(engine, task).items() <= built_from.items() else None


def _source_ids(engine: Engine, task: Task) -> dict[str, str]:
    """Of the images that the task's Dockerfile names, returns the ids of those that the engine has."""
    ids = {}
    for name in dockerfile.source_images(task.context) if task.context else ():
        # The base image's digest is a part of the parent's name. The build tells what is wrong with a name.
        with suppress(Fault):
            if name.removesuffix(":latest") != ALIAS and (found := engine.image(name)):
                ids[name] = found["Id"]
    return ids


def _needs_base(task: Task) -> bool:
    if task.context:
        return re.search(rf"(?im)^\s*FROM\s.*\b{ALIAS}\b", dockerfile.recipe_of(task.context)) is not None
    return task.spec.image in (None, ALIAS, f"{ALIAS}:latest")


def _parent_name(engine: Engine, task: Task) -> str:
    if task.context:
        inputs = digest(scope(), tree_digest(task.context), _needs_base(task) and base_name())
        return f"airlock-env:{inputs}"
    if _needs_base(task):
        return base_name()
    name = str(task.spec.image)
    if engine.image(name) is None:
        engine.notify(f"Pulling {name}.")
    with engine.lock(name):
        failure = None if engine.image(name) else dockerfile.pull(engine, name)
    if (found := engine.image(name)) is None:
        raise Fault("build", f"could not pull {name}: {failure}. Check the name, or `docker load` the image.")
    return str(found["Id"])


def _ensure_parent(engine: Engine, task: Task, parent: str) -> str:
    """Builds the parent image if need be, and returns its full name."""
    if _needs_base(task):
        ensure_base(engine)
    if task.context:
        if extras := [*_source_ids(engine, task).items(), *modes_of(task.context)]:
            parent += f"-{digest(extras)}"
        with engine.lock(parent):
            if engine.image(parent) is None:
                engine.notify(f"Building the Dockerfile of {task.name}.")
                dockerfile.build(engine, task.context, parent, task.spec.limits.build_timeout)
    return parent


def _build(engine: Engine, task: Task, parent: str, name: str) -> None:
    """One container and one commit, where a Dockerfile would take a commit for each step."""
    spec, seconds = task.spec, task.spec.limits.build_timeout
    config = (engine.image(parent) or {}).get("Config") or {}
    clock = Deadline(seconds)
    # An owner label would be inherited by the image, and by the user's own containers of it.
    with workshop(engine, parent, seconds, labelled=False) as root:
        # If the clock ran out, the next step says so.
        if root.run("true", clock).code != 0 and not root.container.halted:
            raise Fault(
                "build", "the image cannot run `sh` and `sleep`. Use one that has both, for this CPU."
            )
        upload = Upload()
        layout = _plan_layout(root.container, task, config, upload)
        for volume in config.get("Volumes") or {}:
            if f"{layout.workdir}/".startswith(volume.rstrip("/") + "/") and (task.template or spec.git):
                raise Fault(
                    "build", f"the image makes {volume} a volume, which no image can fill. Set `workdir`."
                )
        made = _made_paths(root.container, task, layout, upload) if layer.commits_slowly(engine) else None
        root.container.put(upload.tree(layout.workdir, task.template, layout.owner))
        root = Shell(root.container, "0", layout.workdir, root.env)
        if spec.setup:
            _run_setup(root, task, layout, clock)
        _prepare_workspace(root, task, layout, clock)
        run_step(root, site.RETURN, clock, "clearing up")
        root.container.kill()
        details = ImageDetails(**layout.model_dump(), sources=_source_ids(engine, task)).model_dump_json()
        if made is None or not layer.save_paths(root.container, parent, made, name, details):
            root.container.commit(name, details)


def _run_setup(root: Shell, task: Task, layout: Layout, clock: Deadline) -> None:
    """Runs `setup` with the agent's HOME, where cargo, go and mvn later look for what they fetched."""
    home = root.container.stat(f"{layout.home}/.")
    is_users_own = home is not None and home.uid == layout.uid
    variables = {"HOME": layout.home if is_users_own else "/root"}
    if _has_history(task):
        # Git lets root work in a repository that SUDO_UID owns.
        variables["SUDO_UID"] = str(layout.uid)
    root = replace(root, env={**root.env, **variables})
    for command in task.spec.setup:
        run_step(root, command, clock, f"the setup command `{command}`")
    if is_users_own and layout.uid != 0:
        # With --from, which BusyBox lacks, the image's files are not copied into the new layer.
        arguments = f'-hR {layout.uid}:{layout.gid} "$HOME/"'
        run_step(root, f"chown --from=0 {arguments} || chown {arguments}", clock, "handing over the home")


def _made_paths(container: Container, task: Task, layout: Layout, upload: Upload) -> list[str] | None:
    """All that the build will write, if that can be known."""
    if task.spec.setup or layout.workdir == "/" or container.stat(layout.workdir):
        return None
    made = set()
    for path in (path for path in upload.paths if upload.paths.isdisjoint(ancestors(path))):
        above = [] if path in ("etc/passwd", "etc/group", "home/agent") else ancestors(path)
        # A layer would replace a parent that is a link, or has another mode, with a plain folder.
        if above and container.stat(f"/{above[0]}"):
            return None
        made.add(f"/{above[0] if above else path}")
    return sorted(made)


def _plan_layout(container: Container, task: Task, config: dict[str, Any], upload: Upload) -> Layout:
    """Adds to `upload` the user, the home and the folders that the image lacks."""
    spec = task.spec
    user, _, group = str(spec.user or config.get("User") or "root").partition(":")
    own_passwd = container.read("/etc/passwd", 1 << 20)
    passwd = (own_passwd or b"root:x:0:0::/root:/bin/sh\n").decode(errors="replace")
    accounts = [line.split(":") for line in passwd.splitlines() if line.count(":") == 6]
    account = next((fields for fields in accounts if user in (fields[0], fields[2])), None)
    if account is None:
        if user != "agent" and not user.isdigit():
            raise Fault(
                "build", f"the image has no user '{user}'. Set `user` to agent, root or one that it has."
            )
        taken = {fields[2] for fields in accounts}
        uid = user if user.isdigit() else next(str(n) for n in range(1000, 60000) if str(n) not in taken)
        account = ["agent", "x", uid, group if group.isdigit() else uid, "", "/home/agent", "/bin/sh"]
        groups = (container.read("/etc/group", 1 << 20) or b"").decode(errors="replace")
        upload.file("/etc/passwd", f"{passwd.rstrip()}\n{':'.join(account)}\n")
        upload.file("/etc/group", f"{groups.rstrip()}\nagent:x:{account[3]}:\n".lstrip())
        upload.folder(account[5], (int(uid), int(account[3])))
    elif not own_passwd:
        upload.file("/etc/passwd", passwd)
    variables = dict(str(item).partition("=")[::2] for item in config.get("Env") or [])
    layout = Layout(
        workdir=str(spec.workdir or config.get("WorkingDir") or "/").rstrip("/") or "/",
        user=account[0],
        uid=int(account[2]),
        gid=int(account[3]),
        home=variables.get("HOME") or account[5],
        path=variables.get("PATH") or "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        # Harbor runs it, and its tasks start their services there.
        entrypoint=config.get("Entrypoint") or [] if uses_harbor_paths(task) else [],
        variables=sorted(variables),
    )
    if container.stat(layout.workdir + "/.") is None:
        upload.folder(layout.workdir, layout.owner)
    upload.folder("/airlock")
    for folder in ("/logs", "/logs/agent", "/logs/verifier", "/logs/artifacts") * uses_harbor_paths(task):
        upload.folder(folder, mode=0o777)
    return layout


def _has_history(task: Task) -> bool:
    return ".git/HEAD" in task.template


def _prepare_workspace(root: Shell, task: Task, layout: Layout, clock: Deadline) -> None:
    if layout.workdir == "/":
        return
    owner = f"{layout.uid}:{layout.gid}"
    blank = f"rm -rf {' '.join(NOTE_FOLDERS)} && mkdir .agent && chown {owner} .agent"
    if not task.spec.git:
        run_step(root, blank, clock, "emptying .agent")
        return
    has_history = _has_history(task)
    # A repo that a Dockerfile cloned may hold the fix among its later commits.
    fresh = "" if has_history else "rm -rf .git && "
    run_step(root, f"{fresh}{blank} && chown -hR {owner} .", clock, "handing over the workspace")
    user = Shell(root.container, owner, layout.workdir, {"HOME": "/nonexistent"})
    has_git = user.run("command -v git", clock).code == 0
    upload = Upload().folder(".git", layout.owner).folder(".git/info", layout.owner)
    if not has_git and not has_history:
        with tempfile.TemporaryDirectory() as scratch:
            upload.tree(".git", read_tree(_repo_made_on_host(task, Path(scratch))), layout.owner)
    root.container.put(upload.file(".git/info/exclude", _EXCLUDED, layout.owner), layout.workdir)
    if has_git:
        start = f"{_DATES} && {_COMMIT_IF_CHANGED if has_history else _FIRST_COMMIT}"
        run_step(user, f"{start} && printf '{_GIT_IDENTITY}' >> .git/config", clock, "making the git repo")


def _repo_made_on_host(task: Task, folder: Path) -> Path:
    write_tree(task.template, folder)
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
    git(folder, "add", "--all")
    identity = ("-c", "user.name=task", "-c", "user.email=task@localhost")
    git(folder, *identity, "commit", "--quiet", "--allow-empty", "--message=Start of the task")
    return folder / ".git"
