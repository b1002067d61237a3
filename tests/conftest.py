import os
import re

import pytest

from tests.support import Airlock

# No test may reach a real provider, or take a setting from the machine's own Airlock.
_FOREIGN = re.compile(r"(ANTHROPIC|OPENAI|GEMINI|GOOGLE|CLAUDE|CODEX|KIRO|CLINE)_|CLAUDECODE$|FORCE_COLOR$")
for _name in list(os.environ):
    if _FOREIGN.match(_name):
        del os.environ[_name]


@pytest.fixture
def airlock(tmp_path):
    """The real command, run in an empty folder."""
    return Airlock(tmp_path)
