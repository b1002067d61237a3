"""Drives a container with the `docker` command alone."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from tests.differential.verdict import Broken

# A container ends by itself after this long, also if this process is killed.
LIFETIME_SECONDS = 3600


def docker(*arguments):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise Broken(f"`docker {arguments[0]}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


@dataclass
class Container:
    id: str

    def copy_in(self, folder, destination):
        docker("cp", f"{folder}/.", f"{self.id}:{destination}")

    def run(self, script, *arguments, stdin=b"", user=None, timeout=None):
        """Runs a shell script. Its output is bytes, and its exit code is left to the caller."""
        command = ["docker", "exec", "--interactive", *(["--user", user] if user else []), self.id]
        command += ["sh", "-c", script, "sh", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, timeout=timeout)

    def output(self, script, *arguments, stdin=b""):
        """Runs a shell script that must succeed, and returns what it prints."""
        done = self.run(f"set -e\n{script}", *arguments, stdin=stdin)
        if done.returncode:
            raise Broken(f"a script exited with {done.returncode}: {done.stderr.decode(errors='replace')}")
        return done.stdout


@contextmanager
def start(image, *, user, workdir, env, online):
    """Starts a fresh container, and removes it afterwards. A user or workdir of None is the image's own."""
    options = ["--detach", "--rm", "--init", "--network", "bridge" if online else "none"]
    options += ["--user", user] if user else []
    options += ["--workdir", workdir] if workdir else []
    options += [f"--env={name}={value}" for name, value in env.items()]
    container = Container(docker("run", *options, "--entrypoint", "sleep", image, LIFETIME_SECONDS))
    try:
        yield container
    finally:
        subprocess.run(["docker", "rm", "--force", "--volumes", container.id], capture_output=True)
