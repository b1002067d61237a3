"""Builds a task's image from its parent: copies the template, runs `setup`, and makes the git repository.

All steps run in one container, which is saved once. A Dockerfile would need a commit for each step.
"""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from runner.errors import Fault
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker import host_settings, layer, platforms
from runner.sandbox.docker.build_container import run_step, start_build_container
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_layout import plan_layout
from runner.sandbox.docker.process import Shell
from runner.sandbox.model import Layout
from runner.task.git import git
from runner.task.model import NOTE_FOLDERS, Task
from runner.task.tree import ancestors, read_tree, write_tree

_GIT_IDENTITY = "[user]\n\tname = agent\n\temail = agent@localhost\n"
_GIT_EXCLUDES = "".join(f"/{name}/\n" for name in NOTE_FOLDERS) + "__pycache__/\n.pytest_cache/\n"
# The date is fixed so that the commit's id is the same on every machine.
_SET_DATES = "export GIT_AUTHOR_DATE=2000-01-01T00:00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00:00Z"
_COMMIT = (
    "git -c gc.auto=0 -c user.name=task -c user.email=task@localhost "
    "commit -q --no-verify --allow-empty -m 'Start of the task'"
)
_FIRST_COMMIT = f"git init -q --template= && git symbolic-ref HEAD refs/heads/main && git add -A && {_COMMIT}"
# What `setup` or template/ changed is part of the start, and must not look like the agent's work.
_COMMIT_IF_CHANGED = f"git add -A && {{ git diff --cached --quiet || {_COMMIT}; }}"
# These are the paths that `plan_layout` writes for a new user.
_ACCOUNT_PATHS = ("etc/passwd", "etc/group", "home/agent")


class ImageDetails(Layout):
    """Holds what Airlock knows about a task's image. It is kept in the image's comment."""

    # These are the ids of the images that the task's Dockerfile used, by name.
    sources: dict[str, str] = {}


def build_task_image(
    engine: Engine, task: Task, parent: str, name: str, find_sources: Callable[[], dict[str, str]]
) -> None:
    """Builds the image `name`. At the end, `find_sources` supplies the `sources` of its ImageDetails."""
    seconds = task.spec.limits.build_timeout
    description = engine.inspect_image(parent) or {}
    config = description.get("Config") or {}
    deadline = Deadline(seconds)
    # An owner label would be inherited by the image, and by the user's own containers of it.
    with start_build_container(engine, parent, seconds, has_owner_label=False) as root:
        container = root.container
        _require_shell(root, deadline, platforms.of_image(description))
        upload = Upload()
        layout = plan_layout(container, task, config, upload)
        _require_workdir_outside_volumes(task, layout, config.get("Volumes") or {})
        new_paths = _predict_writes(container, task, layout, upload) if layer.commits_slowly(engine) else None
        container.upload(upload.tree(layout.workdir, task.template, layout.owner))
        root_in_workdir = replace(root, workdir=layout.workdir)
        if task.spec.setup:
            _run_setup(root_in_workdir, task, layout, deadline)
        _prepare_workspace(root_in_workdir, task, layout, deadline)
        run_step(root_in_workdir, host_settings.REMOVE_COMMAND, deadline, "removing the host's settings")
        container.kill()
        comment = ImageDetails(**layout.model_dump(), sources=find_sources()).model_dump_json()
        if new_paths is None or not layer.save_paths(container, parent, new_paths, name, comment):
            layer.save_container(container, name, comment)


def _require_shell(root: Shell, deadline: Deadline, platform: str) -> None:
    # If the deadline passed, the next step says so.
    if root.run("true", deadline).code == 0 or root.container.halted:
        return
    native = platforms.native(root.container.engine)
    if platform != native:
        message = f"the image is for {platform}, and this engine for {native}. {platforms.EMULATION_ADVICE}"
        raise Fault("build", message)
    raise Fault("build", "the image cannot run `sh` and `sleep`. Use one that has both.")


def _require_workdir_outside_volumes(task: Task, layout: Layout, volumes: Iterable[str]) -> None:
    if not task.template and not task.spec.git:
        return
    for volume in volumes:
        if f"{layout.workdir}/".startswith(volume.rstrip("/") + "/"):
            message = f"the image makes {volume} a volume, which no image can fill. Set `workdir`."
            raise Fault("build", message)


def _predict_writes(container: Container, task: Task, layout: Layout, upload: Upload) -> list[str] | None:
    """Returns the paths under which the build will write, or None if they cannot be known.

    Saving only these paths as a layer is much quicker than a commit on some storage drivers.
    """
    if task.spec.setup or layout.workdir == "/" or container.stat(layout.workdir):
        return None
    new_paths = set()
    for path in upload.paths:
        parents = ancestors(path)
        if not upload.paths.isdisjoint(parents):
            continue
        if path in _ACCOUNT_PATHS or not parents:
            new_paths.add(f"/{path}")
            continue
        top_folder = f"/{parents[0]}"
        # A layer would replace a parent that is a link, or has another mode, with a plain folder.
        if container.stat(top_folder):
            return None
        new_paths.add(top_folder)
    return sorted(new_paths)


def _run_setup(root: Shell, task: Task, layout: Layout, deadline: Deadline) -> None:
    """Runs `setup` with the agent's HOME, where cargo, go and mvn later look for what they fetched."""
    home = root.container.stat(f"{layout.home}/.")
    user_owns_home = home is not None and home.uid == layout.uid
    env = {**root.env, "HOME": layout.home if user_owns_home else "/root"}
    if _has_history(task):
        # Git lets root work in a repository that SUDO_UID owns.
        env["SUDO_UID"] = str(layout.uid)
    shell = replace(root, env=env)
    for command in task.spec.setup:
        first_line, _, rest = command.strip().partition("\n")
        run_step(shell, command, deadline, f"the setup command `{first_line}{' …' if rest else ''}`")
    if user_owns_home and layout.uid != 0:
        # With --from, which BusyBox lacks, the image's files are not copied into the new layer.
        arguments = f'-hR {layout.uid}:{layout.gid} "$HOME/"'
        chown = f"chown --from=0 {arguments} || chown {arguments}"
        run_step(shell, chown, deadline, "giving the home folder to the task's user")


def _has_history(task: Task) -> bool:
    """Returns True if the template brings its own git repository."""
    return ".git/HEAD" in task.template


def _prepare_workspace(root: Shell, task: Task, layout: Layout, deadline: Deadline) -> None:
    """Empties the agent's folders of notes. With `git`, it also makes the workspace the user's repository."""
    if layout.workdir == "/":
        return
    owner = f"{layout.uid}:{layout.gid}"
    empty_notes = f"rm -rf {' '.join(NOTE_FOLDERS)} && mkdir .agent && chown {owner} .agent"
    if not task.spec.git:
        run_step(root, empty_notes, deadline, "emptying .agent")
        return
    command = f"{empty_notes} && chown -hR {owner} ."
    if not _has_history(task):
        # A repository that a Dockerfile cloned may hold the fix among its later commits.
        command = f"rm -rf .git && {command}"
    run_step(root, command, deadline, "giving the workspace to the task's user")
    user = Shell(root.container, owner, layout.workdir, {"HOME": "/nonexistent"})
    _commit_workspace(user, task, layout, deadline)


def _commit_workspace(user: Shell, task: Task, layout: Layout, deadline: Deadline) -> None:
    """Commits the workspace as it is at the start. For an image without git, the host's git does it."""
    has_history = _has_history(task)
    image_has_git = user.run("command -v git", deadline).code == 0
    upload = Upload().folder(".git", layout.owner).folder(".git/info", layout.owner)
    if not image_has_git and not has_history:
        with tempfile.TemporaryDirectory() as scratch:
            git_folder = _make_repository_on_host(task, Path(scratch))
            upload.tree(".git", read_tree(git_folder), layout.owner)
    upload.file(".git/info/exclude", _GIT_EXCLUDES, layout.owner)
    user.container.upload(upload, layout.workdir)
    if image_has_git:
        commit = _COMMIT_IF_CHANGED if has_history else _FIRST_COMMIT
        command = f"{_SET_DATES} && {commit} && printf '{_GIT_IDENTITY}' >> .git/config"
        run_step(user, command, deadline, "making the git repo")


def _make_repository_on_host(task: Task, folder: Path) -> Path:
    """Commits the template in `folder`, and returns the .git folder."""
    write_tree(task.template, folder)
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
    git(folder, "add", "--all")
    identity = ("-c", "user.name=task", "-c", "user.email=task@localhost")
    git(folder, *identity, "commit", "--quiet", "--allow-empty", "--message=Start of the task")
    return folder / ".git"
