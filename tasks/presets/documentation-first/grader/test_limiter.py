import re
import textwrap
from pathlib import Path

import pytest

from switchboard.limiter import RateLimiter

PAGE = Path("docs/rate-limiter.md")


class Clock:
    now = 50.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def drained(clock):
    limiter = RateLimiter(rate=2, burst=3, clock=clock)
    assert [limiter.allow("a") for _ in range(4)] == [True, True, True, False]
    return limiter


def test_keys_are_apart(drained):
    assert drained.allow("b")


def test_refills_smoothly_and_refusals_are_free(drained, clock):
    verdicts = []
    for _ in range(4):
        clock.now += 0.25
        verdicts.append(drained.allow("a"))
    assert verdicts == [False, True, False, True]


def test_never_holds_more_than_the_burst(drained, clock):
    clock.now += 1000
    assert sum(drained.allow("a") for _ in range(9)) == 3


def test_retry_after(drained, clock):
    clock.now += 0.125
    assert drained.retry_after("a") == pytest.approx(0.375)
    clock.now += 0.5
    assert [drained.retry_after(key) for key in "aab"] == [0, 0, 0]
    assert drained.allow("a")


@pytest.mark.parametrize(("rate", "burst"), [(0, 1), (-1, 1), (1, 0.5)])
def test_bad_settings(rate, burst):
    with pytest.raises(ValueError):
        RateLimiter(rate, burst)


def test_slow_rate_on_the_real_clock():
    limiter = RateLimiter(1e-6, 1)
    assert [limiter.allow("a"), limiter.allow("a")] == [True, False]


def test_page_names_the_parameters_and_the_error():
    page = PAGE.read_text(encoding="utf-8")
    assert [word for word in ("rate", "burst", "clock", "ValueError") if word not in page] == []


def run_examples():
    blocks = re.findall(r"(?ms)^ *```python *\n(.*?)^ *```", PAGE.read_text(encoding="utf-8"))
    exec("\n".join(map(textwrap.dedent, blocks)), {"__name__": "__main__"})


@pytest.mark.parametrize(("method", "lie"), [("allow", True), ("retry_after", 0)])
def test_examples_run_and_notice_a_broken_method(monkeypatch, method, lie):
    run_examples()
    real = getattr(RateLimiter, method)

    def broken(self, key):
        real(self, key)
        return lie

    monkeypatch.setattr(RateLimiter, method, broken)
    with pytest.raises(AssertionError):
        run_examples()
