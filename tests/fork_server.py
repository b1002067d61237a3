"""Starts `airlock` as a fork of a process that has imported it already, which saves a second each time.

The fork gets its own arguments, variables, folder and output, and exits as Python normally does. It cannot
show what Python does at start-up, such as which modules a command imports: use a new process for that.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import runner

# Dask reads its variables when it is imported. Some modules of grading can be imported only in a sandbox.
NOT_PRELOADED = ("runner.__main__", "runner.run.dask", "runner.grading")


@cache
def _server():
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        cwd=Path(__file__).parent.parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run(arguments, folder, env):
    """Runs `airlock` to its end, and returns a CompletedProcess. Only one thread may call this."""
    server = _server()
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        streams = [os.devnull, stdout.name, stderr.name]
        request = {"arguments": arguments, "folder": str(folder), "env": env, "streams": streams}
        print(json.dumps(request), file=server.stdin, flush=True)
        pid = int(server.stdout.readline())
        try:
            code = int(server.stdout.readline())
        except BaseException:
            # The test timed out, and its command must not answer for the next one.
            os.kill(pid, signal.SIGTERM)
            _server.cache_clear()
            raise
        return subprocess.CompletedProcess(arguments, code, stdout.read(), stderr.read())


def _preload():
    for module in pkgutil.walk_packages(runner.__path__, "runner."):
        if not module.name.startswith(NOT_PRELOADED):
            importlib.import_module(module.name)
    # A collection would otherwise make each fork copy all of this memory.
    gc.freeze()


def _serve():
    """Forks for each request, and prints the fork's id and exit code. It returns only in a fork."""
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def _become_airlock(request):
    for number, path in enumerate(request["streams"]):
        descriptor = os.open(path, os.O_RDWR)
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path[0] = request["folder"]
    sys.argv[1:] = request["arguments"]
    runpy.run_module("runner", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _preload()
    _become_airlock(_serve())
