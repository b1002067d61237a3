"""Defines the fixtures that all tests share, keeps unit tests from the engine, and orders the files."""

import os
import re
import shutil
from pathlib import Path

import pytest

from runner.sandbox.backends import open_backend
from tests.support import Airlock

UNIT_TESTS = Path(__file__).parent / "unit"
NO_ENGINE = "unix:///nonexistent/unit-tests-have-no-engine.sock"

# On a new engine this file builds the two large images, while the other workers run the unit tests.
FIRST_FILE = "test_build_products.py"
# These follow the unit tests, so that no worker starts a long file when the others are nearly done.
SLOW_FILES = (
    "test_bundled.py",
    "test_current_docker.py",
    "test_hardening.py",
    "test_hardening_honest_work.py",
    "test_clock.py",
    "test_harbor_tasks.py",
    "test_real_agents.py",
    "test_pypi_agents.py",
    "test_docs.py",
    "test_faults.py",
    "test_differential.py",
    "test_withheld.py",
    "test_cheats.py",
    "test_blame.py",
    "test_grading_modes.py",
    "test_pytest_check.py",
)

# No test may reach a real provider, or take a setting from the machine's own Airlock.
_FOREIGN = re.compile(
    r"(ANTHROPIC|OPENAI|GEMINI|GOOGLE|CLAUDE|CODEX|KIRO|CLINE|AWS|AZURE|CLOUD_ML|LITELLM|MISTRAL|OPENROUTER)_"
    r"|CLAUDECODE$|FORCE_COLOR$"
)
for _name in list(os.environ):
    if _FOREIGN.match(_name):
        del os.environ[_name]
# The clouds' libraries would otherwise read the user's files, and ask a metadata service.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CONFIG": os.devnull,
}


def is_unit_test(node):
    return node.path.is_relative_to(UNIT_TESTS)


def pytest_collection_modifyitems(items):
    def rank(item):
        if is_unit_test(item):
            return 1
        if item.path.name == FIRST_FILE:
            return 0
        if item.path.name in SLOW_FILES:
            return 2 + SLOW_FILES.index(item.path.name)
        return 2 + len(SLOW_FILES)

    items.sort(key=rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Points a unit test, and its fixtures of any scope, at an engine that does not exist."""
    with pytest.MonkeyPatch.context() as patch:
        if is_unit_test(item):
            patch.setenv("DOCKER_HOST", NO_ENGINE)
        return (yield)


@pytest.fixture
def airlock(tmp_path, request):
    """Runs the real command in an empty folder. Unit tests get new processes, as some test the start-up."""
    return Airlock(tmp_path, forks=not is_unit_test(request.node))


@pytest.fixture(scope="session")
def new_airlock(tmp_path_factory):
    """Makes an Airlock in a new folder, for a fixture whose run several container tests share."""
    return lambda: Airlock(tmp_path_factory.mktemp("shared"), forks=True)


@pytest.fixture
def own_scope(airlock, request):
    """Gives the test a scope of its own, since any other run of a scope removes what a dead run left."""
    # The base image is shared, but belongs to the scope that builds it.
    with open_backend() as backend:
        backend.base_image()
    airlock.env["AIRLOCK_SCOPE"] = request.node.name


@pytest.fixture(scope="module")
def tab():
    """Provides a page of a real Chromium."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
