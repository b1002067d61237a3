"""The wheel, in a clean environment outside the checkout."""

import json
import subprocess
import sys

from tests.support import ROOT, write_files


def test_the_wheel_passes_the_smoke_suite_with_a_projects_defaults(tmp_path):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    call(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", ROOT)
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    wheel, lock = next(tmp_path.glob("*.whl")), ROOT / "requirements.lock"
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "env/bin/python",
        "install",
        "-q",
        "--no-compile",
        "-c",
        lock,
        wheel,
    )
    write_files(tmp_path, {"airlock.yaml": "out: runs\ntimeout: 77s\nmemory: 1G\nenv: {A: 1, B: 1}\n"})

    (agent,) = json.loads(call("env/bin/airlock", "run", "--memory=900M", "--env=B=2", "--json"))["agents"]
    assert (agent["trials"], agent["pass_at_k"]) == (8, {"1": 1})
    merged = (tmp_path / "runs/logs/fix-bug/latest/merged-config.yml").read_text()
    assert "timeout: 77s" in merged and "memory: 900M" in merged and "A: '1'\n  B: '2'" in merged
    assert "claude" in call("env/bin/airlock", "agents")
    assert len(call("env/bin/airlock", "list", "presets").splitlines()) == 12
    refused = subprocess.run(["env/bin/airlock", "run", "--cluster=local"], cwd=tmp_path, capture_output=True)
    assert (refused.returncode, b"airlock-bench[cluster]" in refused.stderr) == (2, True)
