"""Builds Airlock's base image, which is Debian with Python, pytest and git."""

from functools import cache

from runner.files import bundled
from runner.sandbox.docker import dockerfile
from runner.sandbox.docker.dockerfile_build import build_dockerfile
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.image_store import BASE_REPOSITORY
from runner.sandbox.docker.registry import pull
from runner.task.tree import Tree, read_tree, tree_digest
from runner.text import one_line

_BUILD_SECONDS = 3600


@cache
def _context() -> Tree:
    return read_tree(bundled("images") / "base")


@cache
def base_name() -> str:
    """Returns the image's name, whose tag is a digest of the files that it is built from."""
    return f"{BASE_REPOSITORY}:{tree_digest(_context())}"


def ensure_base(engine: Engine) -> str:
    """Builds the image if need be, tags it as `latest` for tasks' Dockerfiles, and returns its name."""
    name = base_name()
    with engine.lock(name):
        if not engine.has_image(name):
            _build(engine, name)
        with engine.calling("name the base image") as api:
            api.tag(name, BASE_REPOSITORY, "latest")
    return name


def _build(engine: Engine, name: str) -> None:
    lines = dockerfile.text_of(_context()).splitlines()
    parent = next(line.split()[1] for line in lines if line.startswith("FROM "))
    engine.notify("Building the base image. This happens once.")
    failure = None if engine.has_image(parent) else pull(engine, parent)
    if failure is None:
        build_dockerfile(engine, _context(), name, _BUILD_SECONDS)
        return
    # Few machines need this, and importing python-debian would slow the start of every run.
    from runner.sandbox.docker.bootstrap import bootstrap

    engine.notify(
        f"{parent} cannot be pulled ({one_line(failure, 120)}), "
        "so Debian is bootstrapped from this machine's package mirror."
    )
    bootstrap(engine, _context(), name, _BUILD_SECONDS)
