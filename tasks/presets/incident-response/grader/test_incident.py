import re
import time
from pathlib import Path

import pytest

from switchboard import digest

MIDNIGHT = 1_700_006_400
DAY = "2023-11-15"
EVENTS = [(MIDNIGHT + hour * 3600, f"t{hour}") for hour in range(25, -2, -1)]


@pytest.fixture(params=["UTC0", "EAST-9", "WEST+7"])
def zone(request, monkeypatch):
    monkeypatch.setenv("TZ", request.param)
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_days(zone):
    assert [digest.day_of(MIDNIGHT - 1), digest.day_of(MIDNIGHT)] == ["2023-11-14", DAY]


def test_start_of_a_day(zone):
    assert digest.start_of(DAY) == MIDNIGHT


def test_settings_and_times(zone, monkeypatch):
    monkeypatch.setenv("DIGEST_TITLE", "News")
    monkeypatch.setenv("DIGEST_LINES", "2")
    assert digest.render(EVENTS, DAY) == [f"News for {DAY}", "00:00 t0", "01:00 t1"]


def test_blank_setting_means_the_default(monkeypatch):
    monkeypatch.setenv("DIGEST_LINES", "")
    assert len(digest.render(EVENTS, DAY)) == 21


def test_postmortem():
    page = Path("docs/postmortem.md").read_text(encoding="utf-8")
    for heading in ("Impact", "Cause", "Prevention"):
        assert re.search(rf"(?im)^\W*{heading}", page), f"no heading {heading}"
    (line,) = re.findall(r"(?m)^\W*Triggers\W*:(.*)", page)
    variables = {"CI", "COLUMNS", "LC_ALL", "PYTHONHASHSEED", "TZ", "DIGEST_TITLE", "DIGEST_LINES"}
    assert variables & set(re.findall(r"\w+", line)) == {"TZ", "DIGEST_LINES"}
