"""Reads a JUnit report, which the code under test may have written."""

import re
from collections.abc import Callable

from junitparser import JUnitXml, JUnitXmlError, TestCase

from runner.results import CheckResult
from runner.text import ending, one_line

MAX_REPORT_BYTES = 8 << 20
_MAX_TAGS = 200_000


class BadReport(Exception):
    pass


def qualified(case: TestCase) -> str:
    return ".".join(filter(None, (case.classname, case.name)))


def read_report(data: bytes | None, name_of: Callable[[TestCase], str] = qualified) -> list[CheckResult]:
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
    results: dict[str, CheckResult] = {}
    for case in cases:
        name = one_line(name_of(case), 300)
        # Of a file that it cannot import, pytest gives the cause in the text alone.
        problems = [
            (result.message != "collection failure" and result.message)
            or result.text
            or type(result).__name__
            for result in case.result
        ]
        detail = ending("\n".join(problems)[:4000], 1000)
        skipped = bool(problems) and case.is_skipped and len(problems) == 1
        # A second entry of one name must not hide a failure of the first.
        if name not in results or results[name].passed:
            results[name] = CheckResult(name=name, passed=not problems, detail=detail, skipped=skipped)
    return list(results.values())
