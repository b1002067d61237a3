"""Notices signs that a check failed through no fault of the submission.

An agent can forge any of these signs, so only a control can confirm one. blame.py runs that control.
"""

import re
from itertools import chain

from runner.grading.modes.base import Mode
from runner.grading.records import CheckOutcome, GraderSymptom
from runner.sandbox.model import ExecResult
from runner.task.checks import BaseCheck, RewardCheck, RunCheck
from runner.task.model import Task
from runner.text import one_line, printable

_FAILED_DOWNLOAD = re.compile(
    r"(?i)(?:could ?n[o']t|cannot|unable to|failed to|error (?:while )?)"
    r" ?(?:resolve|connect|fetch|download|retrieve|access '?http|locate package|find a version|get `)"
    r"|name resolution|name or service not known|no such host|dns error|network is unreachable|bad address"
    r"|connection (?:refused|reset|timed out|error|failed|broken)|max retries exceeded|urlopen error"
    r"|certificate verif|\b(?:ENOTFOUND|EAI_AGAIN|ETIMEDOUT|ECONNRESET)\b|^(?:curl: \(\d+\)|wget: )"
    r"|(?:http|error)\D{0,20}\b(?:403|404|407|429|50[0234])\b|no matching distribution"
)
# apt prints these as it works, with sizes that can look like a status, and ahead of the real error.
_APT_PROGRESS = re.compile(r"(?:Get|Hit|Ign):\d+ ")
_WARNING = re.compile(r"(?i)\s*(?:W:|warn)")
_FAILED_TEST = re.compile(r"(?:FAILED|ERROR|FAIL:|ERROR:) \S*test|--- FAIL: |not ok \d")
_LOOPBACK = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0|::1\b")
_NOT_FOUND = re.compile(
    r"(?:^|\s)(?P<program>[^\s:]+): (?:command )?not found$|No module named '?(?P<module>[\w.]+)"
)
_FAILED_IMPORT = re.compile(r"ModuleNotFoundError: No module named '(?P<module>\w{1,100})'")
_TEST_RUNNER_NAME = re.compile(r"test|nose|^[tn]ox$")
_TEST_COUNT = re.compile(r"\b\d+ (?:passed|failed)\b|^Ran \d+ tests?\b", re.MULTILINE)
_SHELL_WORD = re.compile(r"[^\s;&|()]+")
_MAX_LINE_LENGTH = 1000
_MAX_EVIDENCE_LENGTH = 200


def find_symptom(
    mode: Mode, check: BaseCheck, outcome: CheckOutcome, command: ExecResult
) -> GraderSymptom | None:
    """Returns the symptom that shows in a check's outcome or in the output of its command, if any does."""
    lacks_tests = check.lists_tests and not outcome.tests
    if outcome.is_forged or (outcome.passed and not lacks_tests):
        return None
    # A verifier that gives part of a reward has worked, even if the reference gets no more.
    if outcome.reward is not None and outcome.reward > 0:
        return None
    if command.code is None:
        return GraderSymptom(kind="halted", evidence=outcome.problem or "")

    output = printable(command.output)
    lines = _lines_of(output)
    lacks_report = outcome.lacks_reward or lacks_tests
    tests_ran = bool(outcome.tests or _TEST_COUNT.search(output))
    if download := _failed_download(lines):
        is_clear = lacks_report or not (tests_ran or _LOOPBACK.search(output))
        return GraderSymptom(kind="download", evidence=_shortened(download), needs_no_reference=is_clear)
    if lacks_report:
        evidence = _shortened(outcome.problem or "no test ran")
        return GraderSymptom(kind="no_report", evidence=evidence, needs_no_reference=True)

    # Unless grading is sealed, the agent may be meant to install what is missing.
    failed_import = _FAILED_IMPORT.search(output) if mode.is_sealed else None
    if failed_import and not _is_named_in_task(mode.task_image.task, failed_import["module"]):
        return GraderSymptom(kind="missing_program", evidence=failed_import[0], needs_no_reference=True)
    if tests_ran:
        return None
    for line in lines:
        if missing := _NOT_FOUND.search(line):
            is_clear = mode.is_sealed and _is_needed_by(check, missing["program"], missing["module"])
            evidence = _shortened(line)
            return GraderSymptom(kind="missing_program", evidence=evidence, needs_no_reference=is_clear)
    # A verifier may hide why its tests did not start, and write a reward of 0 all the same.
    if isinstance(check, RewardCheck):
        evidence = failed_line(command) or "it printed nothing"
        return GraderSymptom(kind="no_tests", evidence=evidence)
    return None


def failed_line(command: ExecResult) -> str:
    """Returns the one line of a failed verifier's output that says most about why it failed, or "".

    Verifiers install packages first and carry on after errors, so neither end of the output is that line.
    """
    output = printable(command.output)
    lines = _lines_of(output)
    if _TEST_COUNT.search(output):
        candidates = chain(filter(_FAILED_TEST.match, lines), filter(_TEST_COUNT.search, reversed(lines)))
    else:
        candidates = chain([_failed_download(lines)], filter(_NOT_FOUND.search, lines))
    last_lines = (line for line in reversed(lines) if not _is_noise(line))
    return _shortened(next(filter(str.strip, chain(candidates, last_lines, reversed(lines))), ""))


def _lines_of(output: str) -> list[str]:
    return [line[:_MAX_LINE_LENGTH] for line in output.splitlines()]


def _failed_download(lines: list[str]) -> str:
    """Returns the last line that reports a failed download, since a script outlives the earlier ones."""
    failures = [
        line
        for line in lines
        if _FAILED_DOWNLOAD.search(line) and not _LOOPBACK.search(line) and not _APT_PROGRESS.match(line)
    ]
    errors = [line for line in failures if not _is_noise(line)]
    return (errors or failures or [""])[-1]


def _is_noise(line: str) -> bool:
    return bool(_WARNING.match(line)) or line.startswith("debconf: ")


def _shortened(text: str) -> str:
    return one_line(text, _MAX_EVIDENCE_LENGTH)


def _is_named_in_task(task: Task, module: str) -> bool:
    """Tells whether the prompt or the template names a module. If not, no agent can be meant to write it."""
    contents = (entry.read().decode(errors="replace") for entry in task.template.values())
    texts = chain([task.spec.prompt], task.template.keys(), contents)
    return any(module.casefold() in text.casefold() for text in texts)


def _is_needed_by(check: BaseCheck, program: str | None, module: str | None) -> bool:
    """Tells whether the check's own command names a program or a test runner that the image should have."""
    words = _SHELL_WORD.findall(_command_of(check))
    if program:
        return program in words and "/" not in program
    return module in words and bool(_TEST_RUNNER_NAME.search(module or ""))


def _command_of(check: BaseCheck) -> str:
    """Returns the text that may name a check's programs. Any of a plug-in's own fields may hold it."""
    if isinstance(check, RunCheck):
        return check.run
    if isinstance(check, RewardCheck):
        return ""
    own_fields = check.model_dump(exclude=set(BaseCheck.model_fields))
    return " ".join(value for value in own_fields.values() if isinstance(value, str))
