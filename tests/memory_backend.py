"""Implements a sandbox back end in memory, so that the logic above it can be tested with no engine.

Choose it with AIRLOCK_SANDBOX=tests.memory_backend:MemoryBackend, as tests/unit/in_memory does. It passes
tests/contract/test_sandbox.py. It runs no real programs: see memory_shell.py for the commands that it knows.
"""

import io
import posixpath
import secrets
import shlex
import tarfile
import threading
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from runner.errors import Fault, Interrupted
from runner.files import digest
from runner.sandbox.archive import Upload, members
from runner.sandbox.clock import Deadline
from runner.sandbox.model import (
    BuiltImage,
    ExecResult,
    Layout,
    Pipe,
    SandboxSpec,
    ServiceState,
    UploadRefused,
    Volume,
)
from runner.sandbox.protocols import Backend, FileSource, Sandbox
from runner.sandbox.services import start_group
from runner.task.service_files import files_under, single_file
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
    services = local_hosts = None

    def __init__(self, backend, spec):
        super().__init__(backend.images[spec.snapshot or spec.image])
        self.backend = backend
        self.env = dict(spec.env)
        self.is_removed = False
        self.services, self.local_hosts = {}, ()
        # These are its mounts of a service group's volumes, and all sandboxes that may have those too.
        self.mounts, self.peers = [], []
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

        if isinstance(stdin, Pipe):
            # This shell runs a command only once it has all of its input.
            self.files["/tmp/.stdin"] = File(b"".join(stdin))
            stdin = "/tmp/.stdin"
        if self._is_running:
            uid = _UIDS[user or self._spec.user]
            shell = Shell(self, uid, workdir or self._spec.workdir, self.env | (env or {}), deadline, receive)
            with deadline.running():
                result.code = shell.run(command, stdin)
        return result

    def write(self, path, file, uid):
        """Writes a file as a process of this user would."""
        if any(_is_inside(path, volume.path) for volume in self._spec.volumes) or any(
            mount.is_read_only and _is_inside(path, mount.path) for mount in self.mounts
        ):
            raise OSError(f"{path}: Read-only file system")
        guard = self.files.get(path) or self.files.get(posixpath.dirname(path))
        if guard is None:
            raise FileNotFoundError(f"{path}: No such folder")
        if uid not in (0, guard.owner[0]) and not guard.mode & 0o002:
            raise PermissionError(f"{path}: Permission denied")
        self.files[path] = file
        self._share(path, file)
        self._sizes_written[path] = len(file.content)
        if self._disk_limit is not None and self.bytes_written(self._disk_limit) > self._disk_limit:
            self.kill("disk")

    def mount(self, mounts, files, peers):
        """Mounts a service's volumes, with what the task copies into them and what `peers` have written."""
        self.mounts, self.peers = mounts, peers
        for mount in mounts:
            if file := single_file(files, mount):
                self.upload(Upload().entry(mount.path, file))
            else:
                copied = files_under(files, mount.source) if mount.kind == "copy" else {}
                self.upload(Upload().folder(mount.path).tree(mount.path, copied))
        peers.append(self)
        for peer in peers:
            for path, file in list(peer.files.items()):
                peer._share(path, file)

    def _share(self, path, file):
        for own in self.mounts:
            for peer in self.peers if own.source and _is_inside(path, own.path) else ():
                for mount in peer.mounts:
                    if (mount.kind, mount.source) == (own.kind, own.source):
                        peer.files[mount.path + path.removeprefix(own.path)] = file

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
    def has_processes(self):
        """No process outlives its command here."""
        return False

    @property
    def halted(self):
        return self._halted

    def kill(self, reason=None):
        self._halted = self._halted or reason
        self._is_running = False

    def remove(self):
        self.kill()
        self.is_removed = True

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


class MemoryService(MemorySandbox):
    """Runs a service's command on a thread, and its health check whenever its state is asked for."""

    def __init__(self, backend, service):
        spec = SandboxSpec(
            service.image, 0, user=service.user or "0", workdir=service.workdir or "/", env=service.env
        )
        super().__init__(backend, spec)
        self._service = service
        self._output = bytearray()
        self._exit_code = None
        self._failed_checks = 0

    def start(self):
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        words = [*(self._service.entrypoint or ()), *(self._service.command or ())]
        with suppress(Interrupted, Fault):
            done = self.exec(_script(words), Deadline(3600), sink=lambda _, data: self._output.extend(data))
            self._exit_code = done.code

    def service_state(self):
        check = self._service.healthcheck
        if not check or not check.command:
            return ServiceState(self._exit_code)
        done = self.exec(_script(check.command), Deadline(check.timeout))
        self._failed_checks += done.code != 0
        failing = "unhealthy" if self._failed_checks >= check.retries else "starting"
        return ServiceState(self._exit_code, failing if done.code else "healthy", done.output.decode())

    def log(self):
        return bytes(self._output)


def _script(command):
    if isinstance(command, str):
        return command
    return command[2] if command[:2] == ["sh", "-c"] else shlex.join(command)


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

    def build_service(self, source):
        """Every image is the same here, and has no program of its own."""
        name = "memory:service"
        self.images.setdefault(name, _files_of(Upload().folder("/").folder("/tmp", mode=0o1777)))
        return name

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
        with ExitStack() as stack:
            for name, sandbox in sandboxes.items():
                stack.callback(sandbox.remove)
                if group := specs[name].services:
                    self._attach_services(sandbox, group, network, stack)
            yield sandboxes

    def _attach_services(self, sandbox, group, network, stack):
        sandbox.local_hosts = group.host_names
        if isinstance(network, MemorySandbox):
            sandbox.services = network.services
            sandbox.mount(group.main.mounts, group.files, network.peers)
            return
        sandbox.mount(group.main.mounts, group.files, [])
        for name, settings in group.others.items():
            service = sandbox.services[name] = MemoryService(self, settings)
            service.mount(settings.mounts, group.files, sandbox.peers)
            stack.callback(service.remove)
            if group.log:
                stack.callback(lambda name=name, service=service: group.log(name, service.log()))
        start_group(group, sandbox.services, lambda: None, self.closing)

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
