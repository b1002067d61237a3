"""Sets up the sandboxes on which the contract is tested.

The engine is Docker, or the back end that AIRLOCK_SANDBOX names.
"""

import os

import pytest
import yaml

from runner.sandbox.backends import open_backend
from runner.sandbox.task_image import TaskImage
from runner.task.discovery import load_task
from tests.engine import busybox_image
from tests.memory_backend import MemoryBackend
from tests.support import write_files

_USERS = ("agent", "root")


def pytest_generate_tests(metafunc):
    """Runs each test on each of its module's SYSTEMS, as each of its USERS or else as both kinds of user."""
    users = getattr(metafunc.module, "USERS", _USERS)
    cases = [(system, user) for system in metafunc.module.SYSTEMS for user in users]
    metafunc.parametrize("case", cases, ids="-".join, scope="session")


@pytest.fixture(scope="session")
def connect(case):
    """Returns a function that opens a new back end."""
    return (lambda: MemoryBackend(print, None)) if case[0] == "memory" else open_backend


@pytest.fixture(scope="session")
def task(case, tmp_path_factory):
    system, user = case
    spec = {"prompt": "None.", "checks": [{"file": "x"}], "user": user, "env": {"OF_TASK": "1"}}
    if system == "busybox":
        # Another worker's import under the same name would make this one's image out of date.
        spec["image"] = busybox_image(f"contract-busybox-{os.getenv('PYTEST_XDIST_WORKER', 'main')}-{user}")
    files = {"task.yaml": yaml.safe_dump(spec), "template/given.txt": "given", "template/other.txt": "other"}
    return load_task(write_files(tmp_path_factory.mktemp("task"), files))


@pytest.fixture(scope="session")
def backend(connect):
    with connect() as backend:
        yield backend


@pytest.fixture(scope="session")
def image(backend, task):
    return TaskImage(backend, task)


@pytest.fixture
def spec(image):
    return image.sandbox_spec(300)


@pytest.fixture
def sandbox(backend, spec):
    """Is a new sandbox, for a test that stops it or measures it."""
    with backend.start_one(spec) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def shared(backend, image):
    """Is one sandbox for all tests that leave it running, which saves a start for each."""
    with backend.start_one(image.sandbox_spec(3600)) as sandbox:
        yield sandbox
