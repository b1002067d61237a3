"""Runs the `sh` blocks of each page of the manual, in order, in an empty folder.

A command that is meant to fail ends with the comment `# exits N`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

SH_BLOCK = re.compile(r"(?ms)^```sh\n(.*?)^```")
EXPECTED_EXIT = re.compile(r"(?m) +# exits (\d+).*$")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_COMMANDS = [page for page in PAGES if SH_BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES_WITH_COMMANDS, ids=lambda page: page.name)
def test_the_commands_on_a_page_exit_as_it_says(page, tmp_path):
    script = "".join(SH_BLOCK.findall(page.read_text()))
    script = EXPECTED_EXIT.sub(r" && exit 99 || test $? = \1", script)
    path_with_airlock = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    process = subprocess.run(
        ["bash", "-exc", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path_with_airlock},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
