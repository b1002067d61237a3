"""Starts a Dask cluster on loopback, with the commands that users run."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

from tests.support import wait_for

AGENT = 'echo "$WORKER"; sleep 2; [ $((AIRLOCK_TRIAL % 3)) = 0 ] || touch done.txt'


@contextmanager
def cluster(folder, *worker_envs, tls=None):
    """Yields the scheduler's address, and a worker process for each environment."""
    file = folder / "scheduler.json"
    local = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    if tls:
        local.append("--protocol=tls")
    with ExitStack() as stack:

        def start(name, env, *arguments):
            (folder / name).mkdir()
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            command = [sys.executable, "-m", "dask", *arguments, *local]
            options = {"cwd": folder / name, "stdout": log, "stderr": log, "start_new_session": True}
            process = subprocess.Popen(command, env=os.environ | env | (tls or {}), **options)
            stack.callback(kill, process)
            return process

        start("scheduler", {}, "scheduler", "--port=0", f"--scheduler-file={file}")
        address = wait_for(lambda: address_in(file))
        workers = [
            start(f"w{n}", env | {"WORKER": f"w{n}"}, "worker", address, "--nthreads=1", "--no-nanny")
            for n, env in enumerate(worker_envs)
        ]
        wait_for(
            lambda: all("Registered to" in (folder / f"w{n}.log").read_text() for n in range(len(workers)))
        )
        yield address, workers


def address_in(file):
    """Returns None until the scheduler has written the whole file."""
    with suppress(FileNotFoundError, ValueError):
        return json.loads(file.read_text())["address"]


def tls_settings(folder):
    """Returns Dask's TLS variables, for one self-signed certificate in every role."""
    folder.mkdir(exist_ok=True)
    cert, key = folder / "cert.pem", folder / "cert.key"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*request, "-out", cert, "-keyout", key], check=True, capture_output=True)
    settings = {"REQUIRE_ENCRYPTION": True, "TLS__CA_FILE": cert}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__CERT": cert, f"TLS__{role}__KEY": key}
    return {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_and_lose_a_worker(airlock, task, address, workers):
    """Kills a worker during a run, and asserts that the verdicts are those of a local run."""
    arguments = ("run", task, "--agent-cmd", AGENT, "--env=WORKER", "--trials=6")
    process = airlock.start(*arguments, "--cluster", address)
    wait_for(
        lambda: process.poll() is not None or {t["final_message"] for t in airlock.trials()} == {"w0", "w1"}
    )
    kill(workers[0])
    stderr = process.communicate()[1]
    assert process.returncode == 1, stderr
    spread = [trial["status"] for trial in airlock.trials()]
    assert all(trial.text() == trial["final_message"] + "\n" for trial in airlock.trials())
    assert stderr.count("] PASS") + stderr.count("] FAIL") == 6
    airlock(*arguments, env={"WORKER": "here"}, code=1)
    assert spread == [trial["status"] for trial in airlock.trials()] == ["pass", "pass", "fail"] * 2
