"""Trials on Dask workers. tests/engines gives each worker an engine of its own."""

import shutil
import signal

from tests.engine import containers_of
from tests.support import wait_for, write_files
from tests.workers import cluster, run_and_lose_a_worker, tls_settings

CALL = """python3 - <<'END' && touch done.txt
import os, urllib.request
request = b'{"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}'
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", request).read()
END"""


def test_a_lost_workers_trials_run_elsewhere_and_one_without_an_engine_gets_none(airlock):
    with cluster(airlock.folder, {}, {}, {"DOCKER_HOST": "unix:///nowhere"}) as (address, workers):
        process = airlock.start("run", airlock.task(), "--agent-cmd", "sleep 999", "--cluster", address)
        wait_for(lambda: any(map(containers_of, workers)))
        process.send_signal(signal.SIGINT)
        assert "shutting down" not in process.communicate()[1]
        assert process.returncode == 130
        wait_for(lambda: not any(map(containers_of, workers)), 60)

        run_and_lose_a_worker(airlock, "task", address, workers)
        assert "No Docker engine answers" in "".join(
            log.read_text() for log in airlock.folder.rglob("run.log")
        )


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


def test_a_cluster_behind_tls_serves_only_a_client_with_a_certificate(airlock):
    tls = tls_settings(airlock.folder)
    with cluster(airlock.folder, {}, tls=tls) as (address, _):
        assert address.startswith("tls://")
        arguments = ("run", airlock.task(), "--agent-cmd", "touch done.txt", "--cluster", address)
        (told,) = airlock(*arguments, code=2).stderr.splitlines()
        assert "needs a certificate" in told
        stranger = tls_settings(airlock.folder / "stranger")
        (told,) = airlock(*arguments, env=stranger, code=125).stderr.splitlines()
        assert "check TLS" in told and "CERTIFICATE_VERIFY_FAILED" in told
        missing = tls | {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": "gone.pem"}
        assert "gone.pem" in airlock(*arguments, env=missing, code=2).stderr
        airlock(*arguments, env=tls)
    (trial,) = airlock.trials()
    shutil.rmtree(trial.folder)
    airlock("resume", "--cluster=local", env=missing)
    assert [trial["status"] for trial in airlock.trials()] == ["pass"]


def test_a_run_that_loses_its_cluster_stops_and_is_finished_here(airlock):
    with cluster(airlock.folder, {}) as (address, _):
        agent = ("--agent-cmd", "sleep 1; touch done.txt")
        process = airlock.start(
            "run", airlock.task(), *agent, "-n4", "--cluster", address, "--engine-wait=2s"
        )
        wait_for(airlock.trials)
    told = process.communicate()[1]
    assert (process.returncode, "Traceback" in told) == (125, False)
    assert "the cluster stopped answering" in told
    airlock("resume", "--cluster=none")
    assert [trial["status"] for trial in airlock.trials()] == ["pass"] * 4
