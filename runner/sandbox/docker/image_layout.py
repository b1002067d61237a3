"""Decides in which folder and as which user a task's work is done, and adds what the parent image lacks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from runner.errors import Fault
from runner.sandbox.archive import Upload
from runner.sandbox.docker.container import Container
from runner.sandbox.model import Layout
from runner.sandbox.task_image import uses_harbor_paths
from runner.task.model import Task

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEFAULT_PASSWD = b"root:x:0:0::/root:/bin/sh\n"
_MAX_ACCOUNT_FILE_BYTES = 1 << 20
_ORDINARY_UIDS = range(1000, 60000)
_HARBOR_FOLDERS = ("/logs", "/logs/agent", "/logs/verifier", "/logs/artifacts")


class _Account(NamedTuple):
    """Holds the fields of one line of /etc/passwd."""

    name: str
    password: str
    uid: str
    gid: str
    comment: str
    home: str
    shell: str


def plan_layout(container: Container, task: Task, config: Mapping[str, Any], upload: Upload) -> Layout:
    """Returns the task's layout, and adds to `upload` the user, the home and the folders that are missing.

    `container` is one of the parent image, and `config` is the `Config` part of that image's description.
    """
    account = _ensure_account(container, str(task.spec.user or config.get("User") or "root"), upload)
    variables = {}
    for assignment in config.get("Env") or []:
        name, _, value = str(assignment).partition("=")
        variables[name] = value
    workdir = str(task.spec.workdir or config.get("WorkingDir") or "/")
    # Harbor runs an image's entrypoint, and its tasks start their services there.
    entrypoint = config.get("Entrypoint") if uses_harbor_paths(task) else None
    layout = Layout(
        workdir=workdir.rstrip("/") or "/",
        user=account.name,
        uid=int(account.uid),
        gid=int(account.gid),
        home=variables.get("HOME") or account.home,
        path=variables.get("PATH") or DEFAULT_PATH,
        entrypoint=entrypoint or [],
        variables=sorted(variables),
    )
    # The "/." follows a link.
    if container.stat(f"{layout.workdir}/.") is None:
        upload.folder(layout.workdir, layout.owner)
    upload.folder("/airlock")
    if uses_harbor_paths(task):
        for folder in _HARBOR_FOLDERS:
            upload.folder(folder, mode=0o777)
    return layout


def _ensure_account(container: Container, user_and_group: str, upload: Upload) -> _Account:
    """Returns the account for USER or USER:GROUP. If the image lacks it, it is added to `upload`."""
    user, _, group = user_and_group.partition(":")
    image_passwd = container.read("/etc/passwd", _MAX_ACCOUNT_FILE_BYTES)
    passwd = (image_passwd or _DEFAULT_PASSWD).decode(errors="replace")
    rows = [line.split(":") for line in passwd.splitlines()]
    accounts = [_Account(*row) for row in rows if len(row) == len(_Account._fields)]
    for account in accounts:
        if user in (account.name, account.uid):
            if not image_passwd:
                upload.file("/etc/passwd", passwd)
            return account
    account = _new_account(user, group, accounts)
    groups = (container.read("/etc/group", _MAX_ACCOUNT_FILE_BYTES) or b"").decode(errors="replace")
    upload.file("/etc/passwd", f"{passwd.rstrip()}\n{':'.join(account)}\n")
    upload.file("/etc/group", f"{groups.rstrip()}\n{account.name}:x:{account.gid}:\n".lstrip())
    upload.folder(account.home, (int(account.uid), int(account.gid)))
    return account


def _new_account(user: str, group: str, existing: list[_Account]) -> _Account:
    """Returns an account named agent, with the ids that were asked for or else the first free one."""
    if user.isdigit():
        uid = user
    elif user == "agent":
        taken = {account.uid for account in existing}
        uid = next(str(number) for number in _ORDINARY_UIDS if str(number) not in taken)
    else:
        raise Fault("build", f"the image has no user '{user}'. Set `user` to agent, root or one that it has.")
    gid = group if group.isdigit() else uid
    return _Account("agent", "x", uid, gid, comment="", home="/home/agent", shell="/bin/sh")
