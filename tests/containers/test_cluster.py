"""Tests trials on Dask workers. tests/engines gives each worker an engine of its own."""

import shutil
import signal
from functools import partial
from types import SimpleNamespace

import pytest

from tests.engine import containers_of
from tests.support import wait_for, write_files
from tests.workers import cluster, run_and_lose_a_worker, tls_settings

CALL = """python3 - <<'END' && touch done.txt
import os, urllib.request
request = b'{"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}'
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", request).read()
END"""


MISSING_CA = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": "gone.pem"}


@pytest.fixture(scope="module")
def tls_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    env = tls_settings(folder)
    with cluster(folder, {}, tls=env) as (address, (worker,)):
        assert address.startswith("tls://")
        yield SimpleNamespace(address=address, worker=worker, env=env)


@pytest.fixture
def run_over_tls(airlock, tls_cluster):
    return partial(
        airlock, "run", airlock.task(), "--agent-cmd=touch done.txt", "--cluster", tls_cluster.address
    )


def test_a_lost_workers_trials_run_elsewhere_and_one_without_an_engine_gets_none(airlock):
    with cluster(airlock.folder, {}, {}, {"DOCKER_HOST": "unix:///nowhere"}) as (address, workers):
        run_and_lose_a_worker(airlock, airlock.task(), address, workers)
    assert "No Docker engine answers" in "".join(log.read_text() for log in airlock.folder.rglob("run.log"))


def test_an_interrupt_removes_the_workers_containers_and_leaves_the_cluster_usable(airlock, tls_cluster):
    arguments = ("run", airlock.task(), "--cluster", tls_cluster.address)
    process = airlock.start(*arguments, "--agent-cmd=sleep 999", env=tls_cluster.env)
    wait_for(lambda: containers_of(tls_cluster.worker))
    process.send_signal(signal.SIGINT)
    assert "shutting down" not in process.communicate()[1]
    assert process.returncode == 130
    wait_for(lambda: not containers_of(tls_cluster.worker), 60)
    airlock(*arguments, "--agent-cmd=touch done.txt", env=tls_cluster.env)


def test_a_local_cluster_brings_back_large_work_and_keeps_to_the_budget(airlock):
    script = "model: gpt-4o\nusage: {input: 1000000, output: 0}\nsteps: [{say: hello}]\n"
    write_files(airlock.folder, {"script.yaml": script})
    agent = ("--agent-cmd", f"head -c 9M /dev/urandom > big; {CALL}", "--model", "scripted:script.yaml")
    done = airlock("run", airlock.task(), *agent, "-n2", "-j1", "--cluster=local", "--max-cost=0.01", code=1)
    (trial,) = airlock.trials()
    assert (trial["status"], "--max-cost" in done.stderr) == ("pass", True)
    assert airlock("repro", trial.folder, "--shell", "--", "wc -c < big").stdout == f"{9 << 20}\n"
    airlock("resume", "--max-cost=100")
    assert len(airlock.trials()) == 2


def test_a_tls_cluster_needs_a_certificate(run_over_tls):
    (message,) = run_over_tls(code=2).stderr.splitlines()
    assert "needs a certificate" in message


def test_a_tls_cluster_refuses_a_strangers_certificate(airlock, run_over_tls):
    (message,) = run_over_tls(env=tls_settings(airlock.folder / "stranger"), code=125).stderr.splitlines()
    assert "check TLS" in message and "CERTIFICATE_VERIFY_FAILED" in message


def test_a_missing_certificate_file_is_named(tls_cluster, run_over_tls):
    assert "gone.pem" in run_over_tls(env=tls_cluster.env | MISSING_CA, code=2).stderr


def test_a_run_over_tls_resumes_on_a_local_cluster_without_tls(airlock, tls_cluster, run_over_tls):
    run_over_tls(env=tls_cluster.env)
    (trial,) = airlock.trials()
    shutil.rmtree(trial.folder)
    airlock("resume", "--cluster=local", env=tls_cluster.env | MISSING_CA)
    assert [trial["status"] for trial in airlock.trials()] == ["pass"]


def test_a_run_that_loses_its_cluster_stops_and_is_finished_here(airlock):
    with cluster(airlock.folder, {}) as (address, _):
        agent = ("--agent-cmd", "sleep 1; touch done.txt")
        process = airlock.start(
            "run", airlock.task(), *agent, "-n4", "--cluster", address, "--engine-wait=2s"
        )
        wait_for(airlock.trials)
    stderr = process.communicate()[1]
    assert (process.returncode, "Traceback" in stderr) == (125, False)
    assert "the cluster stopped answering" in stderr
    airlock("resume", "--cluster=none")
    assert [trial["status"] for trial in airlock.trials()] == ["pass"] * 4
