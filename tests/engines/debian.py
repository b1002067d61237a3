"""Unpacks Debian's packages into a folder of the cache, from which tests run them without installing any."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from runner.files import cache_dir, digest
from runner.sandbox.docker.debian_mirror import mirror_urls
from tests.support import write_files

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
ESSENTIAL = "base-files coreutils dash iproute2 iptables mount procps tini util-linux"
# The packages' own install scripts would make these.
LINKS = {
    **{name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")},
    "usr/sbin/iptables": "xtables-nft-multi",
    "usr/sbin/ip6tables": "xtables-nft-multi",
}
FILES = {"etc/passwd": "root:x:0:0::/root:/bin/sh\n", "etc/group": "root:x:0:\n", "etc/resolv.conf": ""}


def root_with(suite, packages):
    """Returns a root file system that has these packages of a suite. The first call downloads them."""
    assert os.geteuid() == 0, "These tests start an engine of their own, which needs root."
    root = cache_dir("test-engines") / f"{suite}-{digest(ESSENTIAL, packages)}"
    with FileLock(f"{root}.lock"):
        if not root.exists():
            draft = Path(f"{root}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            _fill(draft, suite, f"{ESSENTIAL} {packages}".split())
            draft.rename(root)
    return root


def _fill(root, suite, packages):
    for folder in ("usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "proc", "sys", "dev", "run", "tmp", "host"):
        (root / folder).mkdir(parents=True)
    for link, target in LINKS.items():
        (root / link).symlink_to(target)
    with tempfile.TemporaryDirectory() as scratch:
        for package in _download(Path(scratch), suite, packages):
            with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as unpack:
                subprocess.run(
                    ["tar", "-xC", root, "--keep-directory-symlink"], stdin=unpack.stdout, check=True
                )
    write_files(root, FILES)


def _download(folder, suite, packages):
    """Runs apt with a state of its own, in which nothing is installed, so that it fetches all it needs."""
    mirrors = mirror_urls()
    assert mirrors, "Set AIRLOCK_DEBIAN_MIRROR to a Debian mirror's URL."
    write_files(
        folder, {"status": "", "sources.list": f"deb [signed-by={KEYRING}] {mirrors[0]} {suite} main\n"}
    )
    for name in ("lists", "archives"):
        (folder / name / "partial").mkdir(parents=True)
    settings = {
        "Dir::State::status": folder / "status",
        "Dir::State::lists": folder / "lists",
        "Dir::Cache": folder,
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "APT::Sandbox::User": "root",
    }
    apt = ["apt-get", "-qqy", *(f"-o{name}={value}" for name, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
    return sorted(folder.glob("archives/*.deb"))
