"""Writes a shell script for each workspace. Both sides run the same scripts."""

import hashlib
import shlex
from pathlib import PurePosixPath

from tests.differential.task import command_line, commands, from_host, write_file, write_tree

# Where `airlock run --agent-dir` puts the folder.
MOUNT = "/opt/agent"
# A check's command may build nothing without the hidden tests, so the usual builds run as well.
BUILDS = {
    "Makefile": "make",
    "Cargo.toml": "cargo build --offline",
    "go.mod": "go build ./...",
}


class Scripts:
    """Writes the scripts. `probe`, `write` and `build` each return a step for `add`."""

    def __init__(self, task, folder):
        self.task, self.folder = task, folder

    def add(self, name, *steps):
        # The name is all that a script prints, so a trial's final message tells which workspace it was.
        lines = ["set -e", f"echo {shlex.quote(name)}", "exec >&2 </dev/null", *steps, ""]
        write_file(self.folder / f"{name}.sh", "\n".join(lines).encode())

    def command(self, name):
        return ["sh", f"{MOUNT}/{name}.sh"]

    def probe(self, name):
        """Copies a probe's files into the workspace, or runs its solve.sh."""
        files = {path: entry for path, entry in self.task.probes[name].items() if path != ".answer"}
        folder, mounted = self.folder / "probes" / name, f"{MOUNT}/probes/{name}"
        write_tree(files, folder)
        if not files:
            return "true"
        if "solve.sh" not in files:
            return f"cp -R -P -f {shlex.quote(mounted)}/. ."
        # Airlock plays a probe from /solution, which an agent cannot create.
        script = files["solve.sh"].read().replace(b"/solution/", f"{mounted}/".encode())
        write_file(folder / "solve.sh", script, 0o755)
        env = [f"{key}={value}" for key, value in from_host(self.task.spec.solution_env).items()]
        shell = [] if script.startswith(b"#!") else ["bash"]
        return shlex.join(["env", *env, *shell, f"{mounted}/solve.sh"]) + " || true"

    def write(self, files):
        """Writes each file in place, as an editor does. A content of None deletes the file."""
        lines = []
        for path, content in files.items():
            target = shlex.quote(f"./{path}")
            if content is None:
                lines.append(f"rm -f {target}")
                continue
            stored = f"files/{hashlib.sha256(content).hexdigest()}"
            write_file(self.folder / stored, content)
            lines.append(f"mkdir -p {shlex.quote(f'./{PurePosixPath(path).parent}')}")
            lines.append(f"cat {MOUNT}/{stored} > {target}")
        return "\n".join(lines)

    def build(self):
        """Builds and tests the project as an agent can: without the hidden tests, whatever comes of it."""
        checks = commands(self.task).values()
        lines = []
        if any("run" in check for check in checks):
            lines += [command for file, command in BUILDS.items() if file in self.task.template]
        for check in checks:
            is_hidden = "pytest" in check and not self._is_visible(check["pytest"])
            lines.append(command_line({"pytest": "."} if is_hidden else check))
        return "\n".join(
            f'GRADER_DIR="$(mktemp -d)" sh -c {shlex.quote(line)} || true' for line in dict.fromkeys(lines)
        )

    def _is_visible(self, target):
        return any(PurePosixPath(path).is_relative_to(target) for path in self.task.template)
