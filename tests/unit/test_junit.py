"""Reading a test report that the code under test may have written."""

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


def test_only_a_case_with_no_problem_passes_and_a_twin_hides_no_failure():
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
def test_what_is_no_report_is_refused(data):
    with pytest.raises(BadReport):
        read_report(data)


def test_a_damaged_report_is_read_or_refused():
    dice, read = random.Random(3), 0
    for _ in range(500):
        data = bytearray(REPORT)
        at = dice.randrange(len(data))
        data[at : at + dice.randrange(4)] = dice.randbytes(dice.randrange(2))
        with suppress(BadReport):
            read += bool(read_report(bytes(data)))
    assert 0 < read < 500


def test_a_collection_failure_shows_its_cause():
    case = b'<testcase name="a"><error message="collection failure">ImportError</error></testcase>'
    assert read_report(b"<testsuite>%s</testsuite>" % case)[0].detail == "ImportError"
