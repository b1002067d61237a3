"""Gives the verdict of a project's own CI: commit the work, check it out afresh, and run the tests.

It uses `docker` and git, and none of Airlock's grading.
"""

import os
import shlex
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

from tests.differential import container
from tests.differential.scripts import MOUNT
from tests.differential.task import REFERENCE, command_line, commands, from_host, write_tree
from tests.differential.verdict import Skipped, Verdict

GRADER_DIR = "/opt/grader"

# An index of its own keeps the workspace's as it was. The arguments name ignored paths that count as work.
COMMIT = """
export GIT_INDEX_FILE=/tmp/differential.index
git read-tree HEAD
git add -A
if [ $# -gt 0 ]; then
    git ls-files -z --others --ignored "$@" | git update-index --add -z --stdin
fi
git write-tree
"""
# Ignored files must stay, as an editable install needs them. So all text becomes newer than anything that
# was built, and a binary that is not ignored becomes older.
MAKE_SOURCES_NEWEST = """
git ls-files -z --cached --others --exclude-standard | xargs -0 -r touch -c -t 200001010000 --
touch /tmp/differential.now
git grep -z -l -I --untracked '' | xargs -0 -r touch -c -r /tmp/differential.now --
"""
REPORT_HAS_FAILURE = """grep -r -q -E '<(failure|error)[ />]' "$1" || [ ! -e "$1" ]"""


class Edit(NamedTuple):
    """The content of a file before and after a change. It is None where there is no such file."""

    before: bytes | None
    after: bytes | None


class Judge:
    def __init__(self, task, image, folder):
        self.task, self.image = task, image
        self.grader = folder / "grader"
        write_tree(task.grader, self.grader)
        delivered = [f"/{path}" for path in task.probes[REFERENCE]]
        kept = task.spec.model_dump().get("keep") or []
        self.kept_options = [f"--exclude={pattern}" for pattern in (*kept, *delivered)]

    def edits(self, scripts, name):
        """Plays a workspace's script, and returns an Edit for each file that it changes."""
        with self._played(scripts, name) as (box, before, after):
            listing = box.output('git diff-tree -r -z --name-only "$1" "$2"', before, after)

            def read(tree, path):
                done = box.run('git cat-file blob "$1"', f"{tree}:{path}")
                return None if done.returncode else done.stdout

            paths = map(os.fsdecode, listing.split(b"\0")[:-1])
            return {path: Edit(read(before, path), read(after, path)) for path in paths}

    def patch(self, scripts, name):
        """Plays a workspace's script, and returns what a developer would then commit."""
        with self._played(scripts, name) as (box, before, after):
            return box.output('git diff-tree -r --patch --binary "$1" "$2"', before, after)

    def verdict(self, patch, log):
        """Runs the project's commands on a clean checkout with the patch. Their output goes to `log`."""
        spec = self.task.spec
        env = spec.env | spec.grader_env | {"GRADER_DIR": GRADER_DIR}
        with self._start(env, spec.grader_network) as box, log.open("wb") as output:
            if patch:
                box.output("git apply --whitespace=nowarn", stdin=patch)
            box.output(MAKE_SOURCES_NEWEST)
            box.copy_in(self.grader, GRADER_DIR)
            for check in commands(self.task).values():
                if reason := self._failure(box, check, output):
                    return Verdict("fail", reason)
        return Verdict("pass")

    def _failure(self, box, check, output):
        """Runs one check, and returns why it failed, or None."""
        spec, command = self.task.spec, command_line(check)
        if "pytest" in check:
            box.output('cp -R -P -f "$GRADER_DIR"/. .')
        stdin = check.get("stdin", "").encode()
        try:
            done = box.run(command, stdin=stdin, user=spec.grader_user, timeout=spec.limits.grader_timeout)
        except subprocess.TimeoutExpired:
            return f"`{command}` took too long"
        output.write(done.stdout + done.stderr)
        if done.returncode:
            return f"`{command}` exited with {done.returncode}"
        printed = done.stdout.decode(errors="replace")
        if "stdout" in check and printed.rstrip() != check["stdout"].rstrip():
            return f"`{command}` printed {printed[:100]!r}"
        if "junit" in check and box.run(REPORT_HAS_FAILURE, check["junit"]).returncode == 0:
            return f"{check['junit']} is missing or has a failure"
        return None

    @contextmanager
    def _played(self, scripts, name):
        """Yields the container after the script, and the ids of its git trees before and after."""
        with self._start(self.task.spec.env, self.task.spec.network) as box:
            if box.run("command -v git").returncode:
                raise Skipped("its image has no git")
            box.copy_in(scripts.folder, MOUNT)
            before = box.output(COMMIT, *self.kept_options).decode().strip()
            box.output(shlex.join(scripts.command(name)))
            yield box, before, box.output(COMMIT, *self.kept_options).decode().strip()

    def _start(self, env, network):
        spec = self.task.spec
        return container.start(
            self.image, user=spec.user, workdir=spec.workdir, env=from_host(env), online=network == "open"
        )
