"""Runs llama-server on loopback, and reads from its log what it served."""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.local_model.install import HERE, model_file, server_program
from tests.provider import KEY
from tests.support import wait_for

MODEL = "smollm2"
OPTIONS = {
    "--alias": MODEL,
    "--host": "127.0.0.1",
    "--port": "0",
    "--api-key": KEY,
    "--chat-template-file": HERE / "tools.jinja",
    "--parallel": "1",
    "--temperature": "0",
    # Lower levels leave out the requests and the sizes of their prompts.
    "--log-verbosity": "4",
}


@dataclass
class Log:
    """Reads the server's log, which owes nothing to the replies that the gateway meters."""

    path: Path

    def find(self, pattern):
        return re.findall(pattern, self.path.read_text(errors="replace"))

    def total(self, pattern):
        return sum(map(int, self.find(pattern)))

    def requests(self):
        """Lists the path and the status of each request."""
        return [(path, int(status)) for path, status in self.find(r"done request: \w+ (\S+) \S+ (\d+)")]

    def tokens(self):
        """Returns the counts under the names of a trial's usage. They hold only if no request was refused."""
        prompts = self.total(r"new prompt, .* task\.n_tokens = (\d+)")
        evaluated = self.total(r"prompt eval time = .* ms / +(\d+) tokens")
        return {
            "input_tokens": prompts,
            "cache_read_tokens": prompts - evaluated,
            "output_tokens": self.total(r"(?<!prompt) eval time = .* ms / +(\d+) tokens"),
        }


@contextmanager
def serve(log):
    """Yields the server's address once the model is loaded, and stops the server afterwards."""
    command = [server_program(), "--model", model_file(), "--offline", "--no-ui"]
    for option in OPTIONS.items():
        command.extend(option)
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    with log.path.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env)

    def addresses():
        assert process.poll() is None, f"llama-server exited:\n{log.path.read_text(errors='replace')[-3000:]}"
        return log.find(r"server is listening on (http://\S+)\n")

    try:
        yield wait_for(addresses)[0]
    finally:
        # On SIGTERM it writes the rest of its log.
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
