"""Reads each test's result from the output of `cargo test` or `go test -json`, which is not trusted."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from runner.grading.checks.context import MAX_TEST_DETAIL_LENGTH
from runner.grading.matching import with_unique_names
from runner.results import CheckResult
from runner.task.checks import ResultsFormat
from runner.text import printable, tail

_CARGO_TARGET = re.compile(r" +(?:Running (?:unittests )?(?P<file>\S+) \(.*\)|Doc-tests \S+)")
_CARGO_TEST = re.compile(r"test (?P<name>.+?)(?: - (?:should panic|compile(?: fail)?))? \.\.\. (?P<rest>.*)")
_CARGO_STATUS = re.compile(r"(?P<status>ok|FAILED|ignored)(?:, (?P<reason>.*))?")
_CARGO_FAILURE = re.compile(r"---- (?P<name>.+) stdout ----")
# Rust names a doctest after its line, which moves with every edit above it.
_LINE_NUMBER = re.compile(r" \(line \d+\)")


def read_printed_results(results_format: ResultsFormat, output: bytes) -> list[CheckResult]:
    return with_unique_names(list(_READERS[results_format](printable(output).split("\n"))))


def _read_cargo(lines: list[str]) -> Iterator[CheckResult]:
    """A test that began and has no status, as after a crash, has failed."""
    file = None
    statuses: list[tuple[tuple[str | None, str], re.Match[str] | None]] = []
    details: dict[tuple[str | None, str], list[str]] = defaultdict(list)
    detail: list[str] | None = None
    for line in lines:
        if found := _CARGO_TARGET.fullmatch(line):
            file, detail = found["file"], None
        elif found := _CARGO_FAILURE.fullmatch(line):
            detail = details[file, found["name"]]
        elif line == "failures:" or line.startswith("test result: "):
            detail = None
        elif detail is not None:
            detail.append(line)
        elif found := _CARGO_TEST.fullmatch(line):
            statuses.append(((file, found["name"]), _CARGO_STATUS.fullmatch(found["rest"])))
        elif statuses and statuses[-1][1] is None:
            # What a test prints past the capture comes between its name and its status.
            statuses[-1] = (statuses[-1][0], _CARGO_STATUS.fullmatch(line))
    for (target, name), found in statuses:
        status = found["status"] if found else "FAILED"
        text = "\n".join(details[target, name]) or (found["reason"] if found else "it did not finish") or ""
        yield _result(
            "::".join(filter(None, (target, _LINE_NUMBER.sub("", name)))),
            status == "ok",
            status == "ignored",
            text,
        )


def _read_go(lines: list[str]) -> Iterator[CheckResult]:
    """A package has a result of its own only if it fails although none of its tests does."""
    endings: dict[tuple[str, str], str] = {}
    output: dict[tuple[str, str], str] = defaultdict(str)
    not_json = ""
    for line in lines:
        event: dict[str, str] = {}
        with suppress(ValueError, RecursionError):
            event = json.loads(line) if line.startswith("{") else {}
        key = (str(event.get("Package", "")), str(event.get("Test", "")))
        if event.get("Action") in ("run", "pass", "fail", "skip"):
            endings[key] = event["Action"]
        elif event.get("Action") == "output":
            output[key] = (output[key] + str(event.get("Output")))[-MAX_TEST_DETAIL_LENGTH:]
        else:
            not_json = (not_json + str(event.get("Output", f"{line}\n")))[-MAX_TEST_DETAIL_LENGTH:]
            # Older versions of Go report a package that does not compile in plain text.
            if found := re.match(r"FAIL\t(\S+) \[", line):
                endings[found[1], ""] = "fail"
    with_failed_test = {
        package for (package, test), action in endings.items() if test and action in ("run", "fail")
    }
    for (package, test), action in endings.items():
        if test:
            yield _result(f"{package}.{test}", action == "pass", action == "skip", output[package, test])
        elif action == "fail" and package not in with_failed_test:
            yield _result(package, False, False, not_json + output[package, ""])


def _result(name: str, passed: bool, skipped: bool, detail: str) -> CheckResult:
    shown = "" if passed else tail(detail, MAX_TEST_DETAIL_LENGTH)
    return CheckResult(name=printable(name), passed=passed, skipped=skipped, detail=shown)


_READERS: dict[ResultsFormat, Callable[[list[str]], Iterator[CheckResult]]] = {
    "cargo": _read_cargo,
    "go": _read_go,
}
