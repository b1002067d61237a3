"""Runs each page's `sh` blocks, in order, in an empty folder. `# exits N` marks a command that fails."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

BLOCK = re.compile(r"(?ms)^```sh\n(.*?)^```")
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_work(page, tmp_path):
    script = "".join(BLOCK.findall(page.read_text()))
    script = re.sub(r"(?m)\s+# exits (\d+).*$", r" && exit 99 || test $? = \1", script)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(["bash", "-exc", script], **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
