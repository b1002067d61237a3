"""Tests Dask workers on engines of their own. `make test-engines` runs this, as root."""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import docker

from tests.engine import busybox_image, client, containers_of
from tests.support import wait_for
from tests.workers import cluster, run_and_lose_a_worker

# Namespaces of its own keep it from the machine's engine: that one's sockets, mounts, processes and firewall.
START = """
for hidden in /run /var/lib/docker /etc/docker; do mount -t tmpfs none $hidden; done
mount -t tmpfs none "$1/data"
exec dockerd --host "unix://$1/docker.sock" --data-root "$1/data" --storage-driver vfs \
    --cgroup-parent "/airlock-test-${1##*/}" --bridge none --iptables=false --ip-masq=false
"""
APART = ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]


@contextmanager
def own_engine():
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        os.mkdir(f"{folder}/data")
        options = {"stdout": log, "stderr": log, "start_new_session": True}
        process = subprocess.Popen([*APART, "sh", "-ec", START, "sh", folder], **options)

        def connect():
            assert process.poll() is None, log.seek(0) or log.read()
            with suppress(docker.errors.DockerException):
                return docker.DockerClient(f"unix://{folder}/docker.sock")

        try:
            yield wait_for(connect), {"DOCKER_HOST": f"unix://{folder}/docker.sock"}
        finally:
            process.send_signal(signal.SIGKILL)
            process.wait()


def test_two_workers_on_two_engines_finish_a_run_though_one_is_killed(airlock):
    with own_engine() as (first, first_env), own_engine() as (second, second_env):
        for engine in (first, second, client()):
            image = busybox_image("airlock-test-small", engine=engine)
        with cluster(airlock.folder, first_env, second_env) as (address, workers):
            run_and_lose_a_worker(airlock, airlock.task(image=image), address, workers)
            assert containers_of(workers[1], second) == []
        assert [len(engine.images.list("airlock-task")) for engine in (first, second)] == [1, 1]
