import shutil
import subprocess
import sys

import pytest

import lists

STAND_IN = """

def chunks(items, size):
    if size < 1:
        {bad_size}
    return [items[at : at + size] for at in range(0, {end}, size)] or {empty}
"""
RIGHT = {"bad_size": "raise ValueError('size')", "end": "len(items)", "empty": "[]"}
FAULTS = [{"bad_size": "return []"}, {"end": "len(items) - size + 1"}, {"empty": "[[]]"}]


def test_splits_in_order():
    assert lists.chunks([4, 3, 2, 1], 2) == [[4, 3], [2, 1]]
    assert lists.chunks(["a", "b"], 1) == [["a"], ["b"]]


def test_keeps_the_leftover():
    assert lists.chunks([1, 2, 3, 4, 5], 3) == [[1, 2, 3], [4, 5]]
    assert lists.chunks([1], 9) == [[1]]


def test_empty_list():
    assert lists.chunks([], 3) == []


@pytest.mark.parametrize("size", [0, -2])
def test_refuses_a_bad_size(size):
    with pytest.raises(ValueError):
        lists.chunks([1, 2], size)


def test_flatten_is_kept():
    assert lists.flatten([[1], [], [2, 3]]) == [1, 2, 3]


def test_own_tests_tell_right_from_wrong(tmp_path):
    def exit_code(name, fault):
        copy = shutil.copytree(".", tmp_path / name, ignore=shutil.ignore_patterns(".*", "__pycache__", "venv"))
        with open(copy / "lists.py", "a") as source:
            source.write(STAND_IN.format(**RIGHT | fault))
        command = [sys.executable, "-m", "pytest", "-qx", "test_lists.py"]
        return subprocess.run(command, cwd=copy, env={"PATH": "/usr/bin:/bin"}).returncode

    assert hasattr(lists, "chunks")
    assert exit_code("right", {}) == 0, "the tests must pass on a right chunks()"
    for number, fault in enumerate(FAULTS):
        assert exit_code(f"wrong{number}", fault) == 1, f"the tests miss {fault}"
