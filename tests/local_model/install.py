"""Installs llama.cpp and converts the model, once, into the user's cache folder."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "airlock-local-model"
# The tests read the server's log, whose wording changes between versions.
LLAMA_CPP = "llama.cpp=9222=cpu*"
NO_MICROMAMBA = (
    "These tests install llama.cpp with micromamba, which is not on the PATH. Install it, as with "
    "`brew install micromamba` or `conda install -c conda-forge micromamba`, and run them again."
)


def install_llama_cpp(prefix):
    if not shutil.which("micromamba"):
        pytest.exit(NO_MICROMAMBA, returncode=1)
    create = ["micromamba", "create", "--yes", "--quiet", "--root-prefix", CACHE / "micromamba"]
    channel = ["--override-channels", "--channel", "conda-forge"]
    subprocess.run([*create, *channel, "--prefix", prefix, LLAMA_CPP], check=True)


def convert_model(target):
    with tempfile.TemporaryDirectory() as venv:
        python = Path(venv, "bin/python")
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qr", HERE / "requirements.txt"], check=True)
        env = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run([python, HERE / "convert.py", target], env=env, check=True)


def cached(name, recipe, build):
    """Returns a path in the cache, and calls `build` on it unless a build of the same recipe has finished."""
    path, stamp = CACHE / name, CACHE / f"{name}.recipe"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (path.exists() and stamp.exists() and stamp.read_text() == recipe):
            stamp.unlink(missing_ok=True)
            if path.is_dir():
                shutil.rmtree(path)
            build(path)
            stamp.write_text(recipe)
    return path


def server_program():
    return cached("llama.cpp", LLAMA_CPP, install_llama_cpp) / "bin/llama-server"


def model_file():
    recipe = (HERE / "requirements.txt").read_text() + (HERE / "convert.py").read_text()
    return cached("smollm2.gguf", recipe, convert_model)
