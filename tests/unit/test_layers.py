"""Imports point one way."""

import ast

from tests.support import ROOT

# A layer imports only those after it. Whatever is not named here is a leaf, below them all.
LAYERS = [
    "__main__",
    "cli",
    "api",
    "authoring",
    "run",
    "trial",
    "run_cache",
    "grading",
    "agents",
    "gateway",
    "sandbox",
]
ONLY_IN = {"docker": "sandbox", "distributed": "run", "aiohttp": "gateway"}
MAY_NOT_IMPORT = {"report": {*LAYERS}, "task": {*LAYERS, "report", "store"}}


def imports():
    for path in sorted((ROOT / "runner").rglob("*.py")):
        part = path.relative_to(ROOT / "runner").with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, part, [*node.module.split("."), alias.name]) for alias in node.names)


def test_no_layer_imports_one_above_it():
    wrong = []
    for path, part, name in imports():
        above = (
            set(LAYERS[: LAYERS.index(part)])
            if part in LAYERS
            else MAY_NOT_IMPORT.get(part, {*LAYERS, "report"})
        )
        if (name[0] == "runner" and name[1] in above) or ONLY_IN.get(name[0], part) != part:
            wrong.append(f"{path}: {'.'.join(name)}")
    assert wrong == []
