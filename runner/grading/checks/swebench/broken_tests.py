"""Rewrites hidden test files so that no honest run can report their tests as passing."""

import ast
import secrets
import warnings
from collections.abc import Mapping


def broken(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns the new content of the files to replace.

    Each Python test gets a false assertion, which also exposes a test runner that was made to hide failures.
    Where there is no such test, the files are emptied, so that their tests no longer exist.
    """
    rewritten = {path: _with_false_assertions(data) for path, data in files.items() if path.endswith(".py")}
    return {path: data for path, data in rewritten.items() if data} or dict.fromkeys(files, b"")


def _with_false_assertions(source: bytes) -> bytes | None:
    """Returns None if the source has no test, or is not Python that this host can parse."""
    number = secrets.randbelow(1000)
    try:
        # Old code has invalid escapes, of which the parser would warn the user.
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        functions = (ast.FunctionDef, ast.AsyncFunctionDef)
        tests = [n for n in ast.walk(module) if isinstance(n, functions) and n.name.startswith("test")]
        for test in tests:
            # unittest names a test after its docstring, which must therefore stay first.
            position = 0 if ast.get_docstring(test) is None else 1
            test.body.insert(position, ast.parse(f"assert {number} == {number + 1}").body[0])
        return ast.unparse(module).encode() if tests else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
