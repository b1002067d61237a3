"""Makes the base image without a registry, without root on the host, and without a network in containers.

The host downloads Debian's packages and unpacks the essential ones into a draft image. A container of that
draft then installs all the packages properly, with images/base/bootstrap.sh.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from debian.debfile import DebFile

from runner.errors import Fault
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.container_options import ContainerOptions
from runner.sandbox.docker.debian_mirror import DebianMirror
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_layout import DEFAULT_PATH
from runner.sandbox.docker.image_store import draft_name, flatten, import_image, remove_image
from runner.sandbox.docker.process import Shell
from runner.task.tree import Entry, Tree
from runner.text import tail

# These are Debian's names for the architectures that the engine names differently.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}
# These are installed with Debian's essential packages. The first two settle choices between alternatives.
_ALSO_ESSENTIAL = ("usr-is-merged", "mawk", "apt", "debconf", "passwd", "tzdata")
# Each of these top folders is a link to the folder of the same name in /usr.
_MERGED_INTO_USR = ("bin", "sbin", "lib", "lib64")
_PARALLEL_DOWNLOADS = 6


def bootstrap(engine: Engine, context: Tree, name: str, seconds: float) -> None:
    """Makes the image `name` from the packages.txt and bootstrap.sh of the base image's build context."""
    draft = draft_name(name)
    packages = context["packages.txt"].read().decode().split()
    script = context["bootstrap.sh"].read().decode()
    set_path = f"ENV PATH={DEFAULT_PATH}"
    with tempfile.TemporaryDirectory() as scratch:
        root = _root_file_system(engine, packages, Path(scratch))
    import_image(engine, root.chunks(), draft, [set_path])
    try:
        with Container(engine, draft, ContainerOptions(lifetime=seconds, has_capabilities=True)) as container:
            container.start()
            done = Shell(container).run(script, Deadline(seconds))
            if done.code != 0:
                raise Fault("build", f"Debian's packages did not install:\n{tail(done.output)}")
            flatten(container, name, [set_path, 'CMD ["bash"]'])
    finally:
        remove_image(engine, draft)


def _root_file_system(engine: Engine, packages: list[str], scratch: Path) -> Upload:
    """Returns the draft's files: the essential packages unpacked, and every package's .deb under /debs."""
    machine = engine.info["Architecture"]
    mirror = DebianMirror(_ARCHITECTURES.get(machine, machine))
    required = [*_ALSO_ESSENTIAL, *mirror.essential]
    essential = mirror.with_dependencies(required)
    everything = sorted(mirror.with_dependencies(required + packages))
    _download_all(engine, mirror, everything, scratch)
    root = Upload()
    added_paths = {"."}
    for folder in _MERGED_INTO_USR:
        root.folder(f"usr/{folder}")
        root.entry(folder, Entry(f"usr/{folder}".encode(), "link"))
        added_paths.add(f"usr/{folder}")
    for package in everything:
        if package in essential:
            _unpack(scratch / package, root, added_paths)
        group = "essential" if package in essential else "extra"
        root.entry(f"debs/{group}/{package}.deb", Entry(scratch / package))
    return root


def _download_all(engine: Engine, mirror: DebianMirror, packages: list[str], folder: Path) -> None:
    def download(package: str) -> None:
        engine.check_open()
        (folder / package).write_bytes(mirror.download(package))

    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        list(pool.map(download, packages))
    finally:
        pool.shutdown(cancel_futures=True)


def _unpack(package: Path, root: Upload, added_paths: set[str]) -> None:
    """Adds a package's files to `root`, and their paths to `added_paths`."""
    with DebFile(package) as deb:
        data = deb.data.tgz()
        for member in data:
            path = _merged_path(member.name)
            # The engine refuses an archive that names a path twice.
            if path in added_paths:
                continue
            added_paths.add(path)
            content = data.extractfile(member) if member.isreg() else None
            if member.islnk():
                member.linkname = _merged_path(member.linkname)
            root.member(path, member, content, (member.uid, member.gid))


def _merged_path(name: str) -> str:
    """Returns where a package's file really is, such as usr/bin/sh for ./bin/sh."""
    path = name.removeprefix("./")
    return f"usr/{path}" if path.partition("/")[0] in _MERGED_INTO_USR else path
