"""Starts a current Docker or Podman from Debian's packages, beside the machine's engine.

It has namespaces of its own, and so sees none of the machine's sockets, processes or networks. Its containers
reach each other, and nothing else.
"""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
import requests

from runner.sandbox.backends import open_backend
from tests.engine import client
from tests.engines.debian import root_with
from tests.support import wait_for

CGROUPS = Path("/sys/fs/cgroup")
NAMESPACES = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
# The folder has the same path inside, so that the paths which the engine reports hold on the host too.
ENTER = """
mount -t tmpfs none "$FOLDER/scratch"
mkdir "$FOLDER/scratch/upper" "$FOLDER/scratch/work" "$FOLDER/scratch/root"
cd "$FOLDER/scratch"
mount -t overlay overlay -o "lowerdir=$ROOT,upperdir=upper,workdir=work" root
mkdir -p "root$FOLDER"
mount --bind "$FOLDER" "root$FOLDER"
mount -t proc proc root/proc
mount -t tmpfs none root/run
for shared in sys dev; do mount --rbind "/$shared" "root/$shared"; done
cd root
pivot_root . host
cd /
umount --lazy /host
mount --make-rshared /
ip link set lo up
"""
DOCKER = """exec tini-static -g -- dockerd --host "unix://$FOLDER/engine.sock" --data-root "$FOLDER/data" \
    --cgroup-parent "/${FOLDER##*/}" --iptables=false --ip6tables=false --ip-masq=false"""
STORES = {
    "containerd": "--feature containerd-snapshotter=true",
    "overlay2": "--feature containerd-snapshotter=false --storage-driver overlay2",
}
# Podman would raise the limits on open files and processes, which a container around these tests forbids.
PODMAN = """export CONTAINERS_CONF_OVERRIDE=/tmp/podman.conf
printf '[containers]\\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]' > /tmp/podman.conf
exec tini-static -g -- podman --root "$FOLDER/data" --cgroup-manager cgroupfs \
    --events-backend file system service --time 0 "unix://$FOLDER/engine.sock"
"""


@dataclass
class OwnEngine:
    folder: Path
    client: docker.DockerClient
    # These variables point Airlock and the docker command at this engine.
    env: dict

    def load_base_image(self):
        """The engine has no network, so the machine's own builds the image."""
        with open_backend() as backend:
            name = backend.base_image()
        self.copy_image(name)
        self.client.api.tag(name, "airlock-base", "latest")

    def copy_image(self, name):
        self.client.images.load(client().api.get_image(name))

    @contextmanager
    def memory_limited_to(self, size):
        """Makes the engine's containers share this many bytes, as if its machine had no more."""
        in_v1 = CGROUPS / "memory" / self.folder.name / "memory.limit_in_bytes"
        file, unlimited = (
            (in_v1, "-1") if in_v1.exists() else (CGROUPS / self.folder.name / "memory.max", "max")
        )
        file.write_text(str(size))
        try:
            yield
        finally:
            file.write_text(unlimited)


def current_docker(store="containerd", before=""):
    """`before` is a shell command that runs in the engine's namespaces first."""
    root = root_with("sid", "containerd docker-buildx docker.io runc")
    return _running(root, f"{before}\n{DOCKER} {STORES[store]}")


def podman():
    return _running(root_with("trixie", "aardvark-dns catatonit netavark nftables podman runc"), PODMAN)


@contextmanager
def _running(root, command):
    with tempfile.TemporaryDirectory(prefix="airlock-test-") as name, tempfile.TemporaryFile("w+") as log:
        folder = Path(name)
        (folder / "scratch").mkdir()
        (folder / "client").mkdir()
        (folder / "client/cli-plugins").symlink_to(root / "usr/libexec/docker/cli-plugins")
        env = {"DOCKER_HOST": f"unix://{folder}/engine.sock", "DOCKER_CONFIG": f"{folder}/client"}
        process = subprocess.Popen(
            [*NAMESPACES, "sh", "-ec", ENTER + command],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "ROOT": root, "FOLDER": folder},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

        def connect():
            assert process.poll() is None, log.seek(0) or log.read()
            with suppress(docker.errors.DockerException, requests.RequestException):
                return docker.DockerClient(env["DOCKER_HOST"], timeout=300)

        try:
            yield OwnEngine(folder, wait_for(connect), env)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            _remove_cgroups(folder.name)


def _remove_cgroups(name):
    for top in (CGROUPS / name, *CGROUPS.glob(f"*/{name}")):
        for folder, _, _ in os.walk(top, topdown=False):
            # One that still has a dying process stays, empty, until the next boot.
            with suppress(OSError):
                os.rmdir(folder)
