"""Tests that every task that ships passes `airlock check`."""

import pytest

PROBES = {"complete", "alternative-correct", "incomplete-polished", "regressive"}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("suite", "size"), [("smoke", 8), ("presets", 12), ("new-task", 1)])
def test_a_suite_passes_check(airlock, suite, size):
    if suite == "new-task":
        airlock("new", suite)
    found = airlock.json("check", suite)
    assert len(found["validate"]) == len(found["calibrate"]) == size
    for task in found["calibrate"]:
        assert {row["probe"] for row in task["results"]} >= {*PROBES, "do-nothing", "empty-files"}
