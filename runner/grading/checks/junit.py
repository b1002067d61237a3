"""Reads a JUnit report, which the code under test may have written."""

import re

from junitparser import JUnitXml, JUnitXmlError, TestCase

from runner.grading.matching import with_unique_names
from runner.results import CheckResult
from runner.text import one_line, tail

MAX_REPORT_BYTES = 8 << 20
_MAX_TAGS = 200_000
# Rust names a doctest after its line, which moves with every edit above it.
_LINE_NUMBER = re.compile(r" \(line \d+\)")


class BadReport(Exception):
    pass


def read_report(data: bytes | None) -> list[CheckResult]:
    if not data:
        raise BadReport("it left no test report")
    if len(data) > MAX_REPORT_BYTES or data.count(b"<") > _MAX_TAGS:
        raise BadReport("its test report is too large")
    if re.search(rb"<!ENTITY|\x00", data):
        raise BadReport("its test report is not plain UTF-8 XML")
    try:
        cases = [case for suite in JUnitXml.fromstring(data) for case in suite]
    except (JUnitXmlError, SyntaxError, ValueError, LookupError, RecursionError) as error:
        raise BadReport(f"its test report cannot be read ({one_line(str(error))})") from None
    return with_unique_names([_result(case) for case in cases])


def _result(case: TestCase) -> CheckResult:
    name = _LINE_NUMBER.sub("", ".".join(filter(None, (case.classname, case.name))))
    # Of a file that it cannot import, pytest gives the cause in the text alone.
    problems = [
        (result.message != "collection failure" and result.message) or result.text or type(result).__name__
        for result in case.result
    ]
    detail = tail("\n".join(problems)[:4000], 1000)
    skipped = case.is_skipped and len(problems) == 1
    return CheckResult(name=name, passed=not problems, detail=detail, skipped=skipped)
