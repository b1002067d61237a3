"""Airlock's base image: Debian with Python, pytest and git."""

from functools import cache

from runner.files import bundled
from runner.sandbox.docker import dockerfile
from runner.sandbox.docker.engine import Engine
from runner.task.tree import Tree, read_tree, tree_digest

# What a task's Dockerfile says after FROM.
ALIAS = "airlock-base"
_REGISTRY_PATIENCE_SECONDS = 6
_BUILD_SECONDS = 3600


@cache
def _context() -> Tree:
    return read_tree(bundled("images") / "base")


@cache
def base_name() -> str:
    return f"{ALIAS}:{tree_digest(_context())}"


def ensure_base(engine: Engine) -> str:
    name = base_name()
    with engine.lock(name):
        if engine.image(name) is None:
            _make(engine, name)
        with engine.calling("name the base image") as api:
            api.tag(name, ALIAS, "latest")
    return name


def _make(engine: Engine, name: str) -> None:
    recipe = dockerfile.recipe_of(_context())
    parent = next(line.split()[1] for line in recipe.splitlines() if line.startswith("FROM "))
    engine.notify("Building the base image. This happens once.")
    if engine.image(parent) or dockerfile.pull(engine, parent, _REGISTRY_PATIENCE_SECONDS) is None:
        dockerfile.build(engine, _context(), name, _BUILD_SECONDS)
        return
    from runner.sandbox.docker.bootstrap import bootstrap

    engine.notify(
        f"No registry serves {parent}, so Debian is bootstrapped from this machine's package mirror."
    )
    bootstrap(engine, _context(), name, _BUILD_SECONDS)
