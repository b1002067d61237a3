"""Runs the trials of test_cgroup2.py inside its guest, and prints their results as one line."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import docker
import requests

from tests.engine import FEW_APPLETS, busybox_image, client

TASK = "prompt: Create done.txt.\nimage: tiny:test\nchecks: [{run: test -f done.txt}]\n"
HUNGRY = "dd if=/dev/zero of=/dev/null bs=120M count=1"
# This waits until the others have started, and then needs 15 seconds of CPU time.
WAITS_THEN_WORKS = "sleep 40; sh -c 'ulimit -t 15; while :; do :; done'; touch done.txt"


def run(command, *flags):
    arguments = ["run", "task", "--agent-cmd", command, "--retries=0", *flags]
    subprocess.run([sys.executable, "-m", "runner", *arguments], capture_output=True, check=False)
    files = Path(".eval/results/latest").glob("trials/*/*/*/result.json")
    return [json.loads(file.read_text()) for file in files]


def engine_info():
    for _ in range(300):
        with suppress(docker.errors.DockerException, requests.RequestException):
            return client().info()
        time.sleep(1)
    sys.exit("The engine did not start.")


results = {"cgroup": engine_info()["CgroupVersion"]}
busybox_image("tiny", applets=f"{FEW_APPLETS} dd")
Path("task").mkdir()
Path("task/task.yaml").write_text(TASK)
(results["works"],) = run("touch done.txt")
(results["idles"],) = run("true")
(results["is killed"],) = run(f"{HUNGRY}; sleep 600", "--timeout=15")
(results["is over its limit"],) = run(HUNGRY, "--memory=60M")
results["share"] = run(WAITS_THEN_WORKS, "--trials=5", "--timeout=65", "--memory=200M")
Path("/sys/fs/cgroup/docker/memory.max").write_text("80M")
(results["is crowded out"],) = run(HUNGRY)
print("RESULTS", json.dumps(results), flush=True)
