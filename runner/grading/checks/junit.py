"""Reads JUnit reports. They are untrusted, because the code under test may have written them."""

import re

from junitparser import JUnitXml, JUnitXmlError, TestCase
from junitparser.junitparser import Result as JUnitResult

from runner.grading.checks.context import MAX_TEST_DETAIL_LENGTH
from runner.grading.matching import with_unique_names
from runner.results import CheckResult
from runner.text import one_line, tail

MAX_REPORT_BYTES = 8 << 20
_MAX_TAGS = 200_000
# A test's detail is the end of this many characters from the start of its messages.
_MAX_MESSAGE_LENGTH = 4000
# Entities can expand without limit, and an encoding with null bytes could hide their declaration.
_ENTITY_OR_NULL = re.compile(rb"<!ENTITY|\x00")
# Rust names a doctest after its line, which moves with every edit above it.
_LINE_NUMBER = re.compile(r" \(line \d+\)")


class BadReport(Exception):
    """Says why a check's report cannot be used."""


def read_report(data: bytes | None) -> list[CheckResult]:
    """Returns the result of each test in a report. Raises BadReport if it is missing or unreadable."""
    if not data:
        raise BadReport("it left no test report")
    if len(data) > MAX_REPORT_BYTES or data.count(b"<") > _MAX_TAGS:
        raise BadReport("its test report is too large")
    if _ENTITY_OR_NULL.search(data):
        raise BadReport("its test report is not plain UTF-8 XML")
    try:
        cases = [case for suite in JUnitXml.fromstring(data) for case in suite]
    except (JUnitXmlError, SyntaxError, ValueError, LookupError, RecursionError) as error:
        raise BadReport(f"its test report cannot be read ({one_line(str(error))})") from None
    return with_unique_names([_result_of(case) for case in cases])


def _result_of(case: TestCase) -> CheckResult:
    name = ".".join(part for part in (case.classname, case.name) if part)
    # A case has one message for each <failure>, <error> and <skipped> in it.
    messages = [_message_of(element) for element in case.result]
    return CheckResult(
        name=_LINE_NUMBER.sub("", name),
        passed=not messages,
        detail=tail("\n".join(messages)[:_MAX_MESSAGE_LENGTH], MAX_TEST_DETAIL_LENGTH),
        skipped=case.is_skipped and len(messages) == 1,
    )


def _message_of(element: JUnitResult) -> str:
    # For a file that it cannot import, pytest gives the cause only in the element's text.
    if element.message and element.message != "collection failure":
        return str(element.message)
    return element.text or type(element).__name__
