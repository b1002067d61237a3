"""Tests the wheel in a clean environment outside the checkout."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT, write_files


def call(folder, *command, code=0):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Installs the wheel without its extras, and returns the path of its `airlock` command."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = (sys.executable, "-m", "pip", "--quiet")
    call(folder, *pip, "wheel", "--no-deps", ROOT)
    call(folder, sys.executable, "-m", "venv", "--without-pip", "env")
    (wheel,) = folder.glob("*.whl")
    call(
        folder,
        *pip,
        "--python=env/bin/python",
        "install",
        "--no-compile",
        "-c",
        ROOT / "requirements.lock",
        wheel,
    )
    return folder / "env/bin/airlock"


def test_it_passes_the_smoke_suite_with_a_projects_defaults(installed, tmp_path):
    write_files(tmp_path, {"airlock.yaml": "out: runs\ntimeout: 77s\nmemory: 1G\nenv: {A: 1, B: 1}\n"})
    done = call(tmp_path, installed, "run", "--memory=900M", "--env=B=2", "--json")
    (agent,) = json.loads(done.stdout)["agents"]
    assert (agent["trials"], agent["pass_at_k"]) == (8, {"1": 1})
    merged = (tmp_path / "runs/logs/fix-bug/latest/merged-config.yml").read_text()
    assert "timeout: 77s" in merged and "memory: 900M" in merged and "A: '1'\n  B: '2'" in merged


def test_it_has_the_built_in_agents(installed, tmp_path):
    assert "claude" in call(tmp_path, installed, "agents").stdout


def test_it_has_the_preset_tasks(installed, tmp_path):
    assert len(call(tmp_path, installed, "list", "presets").stdout.splitlines()) == 12


def test_a_cluster_asks_for_its_extra(installed, tmp_path):
    assert "airlock-bench[cluster]" in call(tmp_path, installed, "run", "--cluster=local", code=2).stderr
