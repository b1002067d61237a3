"""Tests which line of a failed verifier's output is quoted as the cause."""

import pytest

from runner.grading.symptoms import failed_line
from runner.sandbox.model import ExecResult

APT = "Get:4 http://mirror.test/debian 404 Packages [404 kB]\nReading package lists...\n"
APT_OFFLINE = (
    "Err:1 http://mirror.test/debian bookworm InRelease\n  Temporary failure resolving 'mirror.test'\n"
    "  Could not resolve 'mirror.test'\n"
)
APT_WARNING = "W: Failed to fetch http://mirror.test/debian/InRelease\n"
CURL = "curl: (6) Could not resolve host: downloads.test"
NO_UVX = "/tests/test.sh: line 9: uvx: command not found"
FAILED = "FAILED ../tests/test_outputs.py::test_hello - AssertionError"


@pytest.mark.parametrize(
    ("stdout", "stderr", "expected"),
    [
        (APT, f"{CURL}\n{NO_UVX}\n", CURL),
        (APT_OFFLINE, f"{APT_WARNING}{CURL}\n{APT_WARNING}{NO_UVX}\n", CURL),
        (APT, f"{NO_UVX}\ndone\n", NO_UVX),
        (f"{APT}{FAILED}\n== 1 failed in 0.1s ==\n", f"{CURL}\n", FAILED),
        (f"{APT}== 1 failed in 0.1s ==\n", f"{CURL}\n", "== 1 failed in 0.1s =="),
        (f"{APT}the answer is wrong\n\n", "WARNING: Running pip as root\n", "the answer is wrong"),
        ("", "", ""),
    ],
)
def test_the_line_that_failed_is_found_among_the_installers_output(stdout, stderr, expected):
    assert failed_line(ExecResult(0, bytearray(stdout.encode()), bytearray(stderr.encode()))) == expected
