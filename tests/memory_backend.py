"""Implements a sandbox back end in memory, so that the logic above it can be tested with no engine.

Choose it with AIRLOCK_SANDBOX=tests.memory_backend:MemoryBackend, as tests/unit/in_memory does. It passes
tests/contract/test_sandbox.py. It runs no real programs: see memory_shell.py for the commands that it knows.
"""

import io
import posixpath
import secrets
import tarfile
import threading
from contextlib import contextmanager, nullcontext

from runner.errors import Fault
from runner.files import digest
from runner.sandbox.archive import Upload, members
from runner.sandbox.model import BuiltImage, ExecResult, Layout, UploadRefused, Volume
from runner.sandbox.protocols import Backend, FileSource, Sandbox
from tests.memory_shell import File, Shell

IMPORT_PATH = "tests.memory_backend:MemoryBackend"
_UIDS = {"root": 0, "0": 0, "agent": 1000}
_TAR_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
_LONGEST_NAME = 255


def _is_inside(path, folder):
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _files_of(upload, folder="/"):
    files = {}
    for member, content in members(io.BytesIO(b"".join(upload.chunks()))):
        kind = next(kind for kind, tar_type in _TAR_TYPES.items() if tar_type == member.type)
        data = content.read() if content else member.linkname.encode()
        path = posixpath.normpath(posixpath.join(folder, member.name))
        files[path] = File(data, kind, member.mode, (member.uid, member.gid), member.mtime)
    return files


class MemoryFiles(FileSource):
    def __init__(self, files):
        self.files = dict(files)

    def download(self, path):
        path = posixpath.normpath(path)
        for name, file in sorted(self.files.items()):
            if _is_inside(name, path):
                member = tarfile.TarInfo(posixpath.relpath(name, posixpath.dirname(path)))
                member.type, member.mode, member.mtime = _TAR_TYPES[file.kind], file.mode, file.mtime
                member.uid, member.gid = file.owner
                if file.kind == "file":
                    member.size = len(file.content)
                    yield member, io.BytesIO(file.content)
                else:
                    member.linkname = file.content.decode()
                    yield member, None


class MemorySandbox(MemoryFiles, Sandbox):
    def __init__(self, backend, spec):
        super().__init__(backend.images[spec.snapshot or spec.image])
        self.backend = backend
        self.env = dict(spec.env)
        self.is_removed = False
        self._spec = spec
        self._is_running = True
        self._halted = None
        self._disk_limit = None
        self._sizes_written = {}
        self._image = dict(self.files)
        for volume in spec.volumes:
            self.files |= backend.volumes[volume.name]
        for path, text in spec.files.items():
            self.files[path] = File(text.encode())
        if spec.first_upload:
            self.upload(spec.first_upload)

    def exec(
        self,
        command,
        deadline,
        *,
        stdin="/dev/null",
        user=None,
        workdir=None,
        env=None,
        sink=None,
        **_options,
    ):
        self.backend.check_open()
        if self.is_removed:
            raise Fault("engine", "the sandbox has been removed")
        result = ExecResult()

        def receive(channel, data):
            result.add_output(channel, data)
            if sink and data:
                sink(channel, data)

        if self._is_running:
            uid = _UIDS[user or self._spec.user]
            shell = Shell(self, uid, workdir or self._spec.workdir, self.env | (env or {}), deadline, receive)
            with deadline.running():
                result.code = shell.run(command, stdin)
        return result

    def write(self, path, file, uid):
        """Writes a file as a process of this user would."""
        if any(_is_inside(path, volume.path) for volume in self._spec.volumes):
            raise OSError(f"{path}: Read-only file system")
        guard = self.files.get(path) or self.files.get(posixpath.dirname(path))
        if guard is None:
            raise FileNotFoundError(f"{path}: No such folder")
        if uid not in (0, guard.owner[0]) and not guard.mode & 0o002:
            raise PermissionError(f"{path}: Permission denied")
        self.files[path] = file
        self._sizes_written[path] = len(file.content)
        if self._disk_limit is not None and self.bytes_written(self._disk_limit) > self._disk_limit:
            self.kill("disk")

    def delete(self, path):
        self.files = {name: file for name, file in self.files.items() if not _is_inside(name, path)}

    def upload(self, upload, folder="/"):
        for path, file in _files_of(upload, folder).items():
            if len(posixpath.basename(path)) > _LONGEST_NAME:
                raise UploadRefused("file name too long")
            self.files[path] = file

    @property
    def is_running(self):
        return self._is_running

    @property
    def halted(self):
        return self._halted

    def kill(self, reason=None):
        self._halted = self._halted or reason
        self._is_running = False

    def restart(self):
        self._halted = None
        self._is_running = True

    def set_paused(self, paused):
        """No process outlives its command here, so there is nothing to freeze."""

    def set_online(self, online):
        """No command here uses a network."""

    def set_disk_limit(self, limit):
        self._disk_limit = limit

    def bytes_written(self, limit):
        return sum(size for path, size in self._sizes_written.items() if path in self.files)

    def changed_paths(self):
        changes = {}
        for path in self._image.keys() | self.files.keys():
            if path not in self.files:
                changes[path[1:]] = "deleted"
            elif self.files[path] != self._image.get(path):
                changes[path[1:]] = "edited" if path in self._image else "added"
        return changes

    def snapshot(self):
        name = f"snapshot:{secrets.token_hex(8)}"
        self.backend.images[name] = {
            path: file
            for path, file in self.files.items()
            if not any(_is_inside(path, volume.path) for volume in self._spec.volumes)
        }
        return name


class MemoryBackend(Backend):
    cpus = 4
    memory_bytes = 64 << 30
    # Images outlive a back end, as they do on an engine.
    images = {}

    def __init__(self, notify, build_network):
        self.closing = threading.Event()
        self.volumes = {}
        self._notify = notify

    def notify(self, text):
        self._notify(text)

    def build(self, task):
        user = task.spec.user or "root"
        uid = _UIDS[user]
        layout = Layout(
            workdir=task.spec.workdir or "/", user=user, uid=uid, gid=uid, home="/tmp", path="/bin"
        )
        upload = Upload().folder("/").folder("/tmp", mode=0o1777).folder("/airlock")
        upload.folder(layout.workdir, layout.owner).folder(f"{layout.workdir}/.agent", layout.owner)
        name = f"memory:{digest(task.visible_digest, layout)}"
        self.images.setdefault(name, _files_of(upload.tree(layout.workdir, task.template, layout.owner)))
        return BuiltImage(name, layout)

    def base_image(self):
        raise Fault("build", "the in-memory back end has no Python")

    def has_image(self, name):
        return name in self.images

    def open_image(self, name):
        return nullcontext(MemoryFiles(self.images[name]))

    def remove_image(self, name):
        self.images.pop(name, None)

    @contextmanager
    def start(self, specs, network="none"):
        self.check_open()
        sandboxes = {name: MemorySandbox(self, spec) for name, spec in specs.items()}
        try:
            yield sandboxes
        finally:
            for sandbox in sandboxes.values():
                sandbox.is_removed = True

    def install(self, name, script, path):
        raise Fault("build", "the in-memory back end cannot install programs")

    def create_volume(self, files, path, image, *, is_cached):
        volume = Volume(secrets.token_hex(8), path)
        self.volumes[volume.name] = _files_of(Upload().folder(path).tree(path, files))
        return volume

    def remove_volume(self, volume):
        del self.volumes[volume.name]

    def close(self):
        self.closing.set()
