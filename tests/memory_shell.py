"""Interprets a small part of `sh` on a dictionary of files, for the in-memory sandbox.

It knows `;`, `&&`, `||`, `<`, `>`, `>>`, `>&2` and $NAME, and the commands that are methods of `Shell`.
"""

import posixpath
import shlex
import time
from collections import defaultdict
from dataclasses import dataclass, field
from string import Template

from runner.sandbox.model import STDERR, STDOUT


@dataclass(frozen=True)
class File:
    """Is a regular file, a folder, or a link whose content is its target."""

    content: bytes = b""
    kind: str = "file"
    mode: int = 0o644
    owner: tuple = (0, 0)
    mtime: float = field(default_factory=time.time)


class Exited(Exception):
    """Ends the script, with its exit code or with None if the sandbox was stopped."""


class Shell:
    def __init__(self, sandbox, uid, workdir, env, deadline, sink):
        self.sandbox = sandbox
        self.uid = uid
        self.workdir = workdir
        self.env = defaultdict(str, env)
        self.deadline = deadline
        self.sink = sink

    def run(self, script, stdin):
        """Returns the exit code."""
        lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        code, operator, words = 0, ";", []
        try:
            for token in [*lexer, ";"]:
                if token not in (";", "&&", "||"):
                    words.append(Template(token).safe_substitute(self.env))
                    continue
                is_due = {";": True, "&&": code == 0, "||": code != 0}[operator]
                if words and is_due:
                    code = self._run_command(words, stdin)
                operator, words = token, []
        except Exited as end:
            return end.args[0]
        return code

    def _run_command(self, words, stdin):
        redirects = {}
        while len(words) > 2 and words[-2] in ("<", ">", ">>", ">&"):
            redirects[words[-2]] = words[-1]
            words = words[:-2]
        command = getattr(self, f"do_{words[0]}", None)
        if command is None:
            self.sink(STDERR, f"sh: {words[0]}: not found\n".encode())
            return 127
        try:
            self.stdin = self._read(redirects.get("<", stdin))
            output = command(*words[1:])
            if output is False:
                return 1
            self._deliver(output if isinstance(output, bytes) else b"", redirects)
        except OSError as error:
            self.sink(STDERR, f"sh: {error}\n".encode())
            return 1
        if not self.sandbox.is_running:
            raise Exited(None)
        return 0

    def _deliver(self, output, redirects):
        if ">" in redirects:
            self._write(redirects[">"], output)
        elif ">>" in redirects:
            self.do_touch(redirects[">>"])
            self._write(redirects[">>"], self._read(redirects[">>"]) + output)
        else:
            self.sink(STDERR if ">&" in redirects else STDOUT, output)

    def _path(self, name):
        return posixpath.normpath(posixpath.join(self.workdir, name))

    def _read(self, name):
        if name == "/dev/null":
            return b""
        if self._path(name) not in self.sandbox.files:
            raise FileNotFoundError(f"{name}: No such file")
        return self.sandbox.files[self._path(name)].content

    def _write(self, name, content, **details):
        self.sandbox.write(self._path(name), File(content, owner=(self.uid, self.uid), **details), self.uid)

    # A command returns its output, or False to fail in silence.

    def do_true(self):
        pass

    def do_false(self):
        return False

    def do_exit(self, code):
        raise Exited(int(code))

    def do_echo(self, *words):
        return f"{' '.join(words)}\n".encode()

    def do_pwd(self):
        return self.do_echo(self.workdir)

    def do_id(self, _user_flag):
        return self.do_echo(str(self.uid))

    def do_cat(self, *names):
        return b"".join(map(self._read, names)) if names else self.stdin

    def do_head(self, _bytes_flag, count, name):
        return bytes(int(count)) if name == "/dev/zero" else self._read(name)[: int(count)]

    def do_test(self, *words):
        if words[0] == "-e":
            return self._path(words[1]) in self.sandbox.files
        return words[0] == words[2]

    def do_touch(self, name):
        self._write(name, self._read(name) if self.do_test("-e", name) else b"")

    def do_mkdir(self, name):
        self._write(name, b"", kind="folder", mode=0o755)

    def do_rm(self, *words):
        for name in words:
            if not name.startswith("-"):
                self.sandbox.delete(self._path(name))

    def do_xargs(self, _null_flag, command, *words):
        return getattr(self, f"do_{command}")(*words, *self.stdin.decode().split("\0"))

    def do_sleep(self, seconds):
        end = time.monotonic() + float(seconds)
        while time.monotonic() < end and self.sandbox.is_running:
            self.sandbox.backend.check_open()
            if self.deadline.remaining <= 0:
                self.sandbox.kill("timeout")
            time.sleep(0.005)
