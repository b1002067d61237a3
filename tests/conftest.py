import os
import re

import pytest

from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.engine import Engine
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


@pytest.fixture
def own_scope(airlock, request):
    """For a test that looks at what a dead run left: any other run of its scope would sweep that away."""
    # The base image is shared, but belongs to the scope that builds it.
    with Engine() as engine:
        ensure_base(engine)
    airlock.env["AIRLOCK_SCOPE"] = request.node.name
