"""A user's regular expression cannot freeze the process or delay another trial."""

import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import yaml

from runner import regexes
from runner.grading.checks.context import CheckContext
from runner.report import patterns
from runner.task.discovery import load_task
from tests.support import write_files

# Each of these is a pattern, with a text on which it takes far too long.
NESTED = r"^(\w+\s?)+$", "The function now returns the total of both of its arguments, as was asked."
IN_A_ROW = ".*total.*42", "total " * 2500
HOUR = 3600


class GaveUp(Exception):
    pass


@pytest.mark.parametrize(
    ("pattern", "text"),
    [("b+", "abbc"), ("x", "abc"), ("^", ""), (re.compile("É", re.I), "\udcffé")],
    ids=ascii,
)
def test_a_search_finds_what_python_does(pattern, text):
    found = re.search(pattern, text)
    assert regexes.search(pattern, text) == (found.span() if found else None)


@pytest.mark.parametrize(("pattern", "text"), [NESTED, IN_A_ROW], ids=["nested", "in a row"])
def test_a_slow_pattern_fails_its_check_by_name_and_the_next_one_works(airlock, monkeypatch, pattern, text):
    monkeypatch.setattr(regexes, "MAX_SECONDS", 0.2)
    backend = SimpleNamespace(check_open=lambda: None)
    task_image = SimpleNamespace(task=load_task(airlock.task()), backend=backend)
    context = CheckContext(None, SimpleNamespace(task_image=task_image), None, None, None)
    assert context.mismatch(pattern, text, "no").startswith(f"the pattern {pattern} took over 0.2 s")
    assert [context.mismatch(word, text, "no") for word in ("total", "42")] == [None, "no"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's memory.")
def test_a_pattern_cannot_fill_the_hosts_memory(monkeypatch):
    # A new worker with a lower limit reaches it sooner.
    monkeypatch.setattr(regexes, "_idle_workers", [])
    monkeypatch.setattr(regexes, "_MAX_WORKER_BYTES", 128 << 20)
    with pytest.raises(regexes.TooSlow, match="took too much memory"):
        regexes.search("(a|){4000000000}", "b")


def test_a_search_that_never_ends_delays_no_other_and_can_be_given_up():
    is_searching = threading.Event()
    is_answered = threading.Event()

    def while_waiting():
        is_searching.set()
        if is_answered.is_set():
            raise GaveUp

    with ThreadPoolExecutor() as pool:
        endless = pool.submit(regexes.search, *NESTED, HOUR, while_waiting)
        try:
            assert is_searching.wait(300)
            assert regexes.search("b", "abc") == (1, 2)
            assert not endless.done()
        finally:
            is_answered.set()
    assert isinstance(endless.exception(), GaveUp)


def test_each_thread_gets_the_answer_to_its_own_search():
    with ThreadPoolExecutor(4) as pool:
        spans = list(pool.map(lambda length: regexes.search("a*", "a" * length), range(200)))
    assert spans == [(0, length) for length in range(200)]


def patterns_of(folder, **own):
    listed = [{"name": name, "pattern": pattern, "category": "harness"} for name, pattern in own.items()]
    return patterns.PatternMatcher(
        [write_files(folder, {"own": yaml.safe_dump({"patterns": listed})}) / "own"]
    )


def test_a_slow_failure_pattern_is_left_out_with_one_notice(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "_USER_PATTERN_TIMEOUT", 0.2)
    own = patterns_of(tmp_path, slow=NESTED[0], quick="total")
    assert [[hint.name for hint in own.hints(NESTED[1])] for _ in range(2)] == [["quick"]] * 2
    (notice,) = own.notices
    assert notice.startswith("The failure pattern slow was left out")


def test_a_failure_pattern_with_several_wildcards_copes_with_a_long_line(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "_USER_PATTERN_TIMEOUT", 10)
    own = patterns_of(tmp_path, sum=IN_A_ROW[0])
    assert [hint.name for hint in own.hints(f"{IN_A_ROW[1]}\ntotal: 42")] == ["sum"]
