"""Tests how a check reads a JUnit report, which the code under test may have written."""

import random
from contextlib import suppress

import pytest

from runner.grading.checks.junit import BadReport, read_report

REPORT = b"""<testsuites><testsuite>
<testcase classname="a" name="ok"><system-out>noise</system-out></testcase>
<testcase name="failed"><failure message="1 != 2"/></testcase><testcase name="failed"/>
<testcase name="broken"><error/></testcase>
<testsuite><testcase name="skipped"><skipped message="later"/></testcase></testsuite>
</testsuite></testsuites>"""


def test_each_case_gives_one_result_even_if_its_name_repeats():
    assert [(test.name, test.passed, test.skipped) for test in read_report(REPORT)] == [
        ("a.ok", True, False),
        ("failed", False, False),
        ("failed (2)", True, False),
        ("broken", False, False),
        ("skipped", False, True),
    ]


@pytest.mark.parametrize(
    "data",
    [
        None,
        b"PASSED",
        b"<html/>",
        REPORT[:-9],
        b'<!DOCTYPE a [<!ENTITY b "c">]><testsuite/>',
        b"<a>" * 300_000,
    ],
    ids=["none", "text", "html", "cut", "entity", "large"],
)
def test_anything_but_a_junit_report_is_refused(data):
    with pytest.raises(BadReport):
        read_report(data)


def test_a_damaged_report_is_read_or_refused():
    rng = random.Random(3)
    readable = 0
    for _ in range(500):
        data = bytearray(REPORT)
        position = rng.randrange(len(data))
        data[position : position + rng.randrange(4)] = rng.randbytes(rng.randrange(2))
        with suppress(BadReport):
            readable += bool(read_report(bytes(data)))
    assert 0 < readable < 500


def test_a_collection_failure_shows_its_cause():
    case = b'<testcase name="a"><error message="collection failure">ImportError</error></testcase>'
    assert read_report(b"<testsuite>%s</testsuite>" % case)[0].detail == "ImportError"
