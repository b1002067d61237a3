"""Makes the base image without a registry, without root on the host, and without a network in containers."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from debian.debfile import DebFile

from runner.errors import Fault
from runner.files import digest
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker.container import Container, remove_image
from runner.sandbox.docker.dockerfile import flatten, import_root
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.mirror import Mirror
from runner.sandbox.docker.process import Shell
from runner.task.tree import Entry, Tree
from runner.text import tail

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}
# The first two settle choices between alternatives.
_BESIDE_ESSENTIAL = ("usr-is-merged", "mawk", "apt", "debconf", "passwd", "tzdata")
_MERGED_INTO_USR = ("bin", "sbin", "lib", "lib64")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def bootstrap(engine: Engine, context: Tree, name: str, seconds: float) -> None:
    draft = f"airlock-draft:{digest(name)}"
    with tempfile.TemporaryDirectory() as scratch:
        root = _root_file_system(engine, context["packages.txt"].read().decode().split(), Path(scratch))
    import_root(engine, root.chunks(), draft, [f"ENV PATH={_PATH}"])
    try:
        with Container(engine, draft, lifetime=seconds, privileges=True) as container:
            container.start()
            done = Shell(container).run(context["bootstrap.sh"].read().decode(), Deadline(seconds))
            if done.code != 0:
                raise Fault("build", f"Debian's packages did not install:\n{tail(done.output)}")
            flatten(container, name, [f"ENV PATH={_PATH}", 'CMD ["bash"]'])
    finally:
        remove_image(engine, draft)


def _root_file_system(engine: Engine, packages: list[str], scratch: Path) -> Upload:
    machine = engine.info["Architecture"]
    mirror = Mirror(_ARCHITECTURES.get(machine, machine))
    first = [*_BESIDE_ESSENTIAL, *mirror.essential]
    essential, everything = mirror.closure(first), sorted(mirror.closure(first + packages))

    def download(package: str) -> None:
        engine.check_running()
        (scratch / package).write_bytes(mirror.download(package))

    pool = ThreadPoolExecutor(6)
    try:
        list(pool.map(download, everything))
    finally:
        pool.shutdown(cancel_futures=True)
    root, placed = Upload(), {".", *(f"usr/{folder}" for folder in _MERGED_INTO_USR)}
    for folder in _MERGED_INTO_USR:
        root.folder(f"usr/{folder}").entry(folder, Entry(f"usr/{folder}".encode(), "link"))
    for package in everything:
        if package in essential:
            _unpack(scratch / package, root, placed)
        root.entry(
            f"debs/{'essential' if package in essential else 'extra'}/{package}.deb", Entry(scratch / package)
        )
    return root


def _unpack(package: Path, root: Upload, placed: set[str]) -> None:
    def merged(name: str) -> str:
        path = name.removeprefix("./")
        return f"usr/{path}" if path.partition("/")[0] in _MERGED_INTO_USR else path

    with DebFile(package) as deb:
        data = deb.data.tgz()
        for member in data:
            # The engine refuses an archive that names a path twice.
            if merged(member.name) in placed:
                continue
            placed.add(merged(member.name))
            content = data.extractfile(member) if member.isreg() else None
            if member.islnk():
                member.linkname = merged(member.linkname)
            root.member(merged(member.name), member, content, (member.uid, member.gid))
