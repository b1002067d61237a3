"""Runs whole trials on cgroup v2, in a qemu guest. `make test-cgroup2` runs this, as root.

The guest is emulated, so that it runs where there is no KVM. That takes some minutes.
"""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.engines.debian import root_with
from tests.support import ROOT, write_files

pytestmark = pytest.mark.timeout(3600)

PYTHON = "3.13"
GUEST = "busybox-static containerd docker.io git linux-image-cloud-amd64 python3 runc"
MARK = "RESULTS "
INIT = """#!/bin/sh
export PATH=/usr/sbin:/usr/bin HOME=/root PYTHONPATH=/opt/airlock
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t tmpfs none /run
mount -t cgroup2 none /sys/fs/cgroup
mkdir /sys/fs/cgroup/init; echo $$ > /sys/fs/cgroup/init/cgroup.procs
ip link set lo up
busybox depmod; busybox modprobe overlay
containerd > /tmp/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
dockerd --containerd /run/containerd/containerd.sock --storage-driver overlay2 --bridge none \\
    --iptables=false --ip6tables=false > /tmp/dockerd.log 2>&1 &
cd /tmp; python3 -m tests.engines.guest || tail /tmp/dockerd.log
busybox poweroff -f
"""


def make_disk(folder):
    root = folder / "root"
    subprocess.run(["cp", "-a", root_with("trixie", GUEST), root], check=True)
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
    subprocess.run([*pip, f"--python-version={PYTHON}", f"--target={root}/opt/airlock", *needs], check=True)
    for name in ("runner", "images", "tasks", "tests"):
        shutil.copytree(
            ROOT / name, root / "opt/airlock" / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    # The guest would take minutes for this.
    compile_all = ["python3", "-m", "compileall", "-qq", "/opt/airlock", f"/usr/lib/python{PYTHON}"]
    subprocess.run(["chroot", root, *compile_all], check=False)
    (write_files(root, {"init": INIT}) / "init").chmod(0o755)
    subprocess.run(["mke2fs", "-qt", "ext4", "-d", root, folder / "disk", "6G"], check=True)
    shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Boots the guest, which runs tests/engines/guest.py, and returns what that printed."""
    folder = tmp_path_factory.mktemp("guest")
    make_disk(folder)
    qemu = [
        *("qemu-system-x86_64", "-nographic", "-no-reboot", "-nic", "none", "-smp", "2", "-m", "4G"),
        *("-kernel", "/host/kernel", "-drive", "file=/host/disk,format=raw,if=none,id=disk,cache=unsafe"),
        *("-device", "nvme,drive=disk,serial=1", "-vga", "none"),
        *(
            "-append",
            "root=/dev/nvme0n1 rootwait rw init=/init devtmpfs.mount=1 console=ttyS0 quiet panic=-1",
        ),
    ]
    enter = 'mount --bind "$1" "$2/host"; mount --rbind /dev "$2/dev"; shift; exec chroot "$@"'
    command = ["unshare", "--mount", "--net", "sh", "-ec", enter, "sh", folder]
    with (folder / "console").open("w") as console:
        subprocess.run(
            [*command, root_with("trixie", "qemu-system-x86"), *qemu],
            stdin=subprocess.DEVNULL,
            stdout=console,
        )
    (folder / "disk").unlink()
    printed = (folder / "console").read_text(errors="replace")
    assert MARK in printed, printed[-5000:]
    return json.loads(printed.partition(MARK)[2].splitlines()[0])


def test_the_guest_has_cgroup_v2(results):
    assert results["cgroup"] == "2"


def test_work_passes_and_no_work_fails(results):
    assert (results["works"]["status"], results["idles"]["status"]) == ("pass", "fail")


def test_a_killed_agents_peak_memory_is_exact(results):
    killed = results["is killed"]
    assert killed["stop"] == "timeout" and killed["resources"]["peak_memory_bytes"] > 100 << 20


def test_an_agent_over_its_memory_limit_fails(results):
    assert (results["is over its limit"]["status"], results["is over its limit"]["stop"]) == ("fail", "oom")


def test_an_agent_that_the_engine_had_no_memory_for_is_not_scored(results):
    assert "ran short of memory" in results["is crowded out"]["error"]["message"]


def test_agents_that_crowd_each_other_get_their_time_back(results):
    assert {trial["status"] for trial in results["share"]} == {"pass"}
    assert max(trial["seconds"].get("cpu_wait", 0) for trial in results["share"]) > 5
