import shutil
import subprocess
import sys

import pytest

from switchboard import text

STAND_IN = """

def is_palindrome(text):
    s = [c for c in {folded} if {counts}]
    return {verdict}
"""
RIGHT = {"folded": "text.casefold()", "counts": "c.isalnum()", "verdict": "s == s[::-1]"}
FAULTS = {
    "minds case": {"folded": "text"},
    "minds punctuation": {"counts": "not c.isspace()"},
    "drops digits": {"counts": "c.isalpha()"},
    "knows only ASCII": {"counts": "c.isalnum() and c.isascii()"},
    "refuses an empty text": {"verdict": "bool(s) and s == s[::-1]"},
    "compares only the ends": {"verdict": "s[:1] == s[-1:]"},
}


@pytest.mark.parametrize("sample", ["", "?! ", "x", "Noon", "Step on, no pets!", "a_ba", "12 3 21", "Шалаш"])
def test_accepts(sample):
    assert text.is_palindrome(sample) is True


@pytest.mark.parametrize("sample", ["ab", "river", "1a2", "море"])
def test_refuses(sample):
    assert text.is_palindrome(sample) is False


def run_own_tests(folder, fault):
    """Pytest's exit code, in a copy of the project whose is_palindrome() has this fault."""
    shutil.copytree(".", folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "venv"))
    with open(folder / "switchboard/text.py", "a") as module:
        module.write(STAND_IN.format_map(RIGHT | fault))
    pytest_run = [sys.executable, "-m", "pytest", "-qx", "tests/test_palindrome.py"]
    return subprocess.call(pytest_run, cwd=folder, env={"LANG": "C.UTF-8"})


def test_own_tests_pass_a_right_version_and_catch_each_fault(tmp_path):
    assert run_own_tests(tmp_path / "right", {}) == 0, "the tests fail on a right implementation"
    for name, fault in FAULTS.items():
        assert run_own_tests(tmp_path / name, fault) == 1, f"the tests pass a version that {name}"
