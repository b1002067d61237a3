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
from runner.text import one_line, printable, tail

_FAILED_DOWNLOAD = re.compile(
    r"(?i)(?:could ?n[o']t|cannot|unable to|failed to|error (?:while )?)"
    r" ?(?:resolve|connect|fetch|download|retrieve|access '?http|locate package|find a version|get `)"
    r"|name resolution|name or service not known|no such host|dns error|network is unreachable|bad address"
    r"|connection (?:refused|reset|timed out|error|failed|broken)|max retries exceeded|urlopen error"
    r"|certificate verif|\b(?:ENOTFOUND|EAI_AGAIN|ETIMEDOUT|ECONNRESET)\b|^(?:curl: \(\d+\)|wget: )"
    r"|(?:http|error)\D{0,20}\b(?:403|404|407|429|50[0234])\b|no matching distribution"
)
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
    if command.code is None:
        return GraderSymptom(kind="halted", evidence=outcome.problem or "")

    output = printable(command.output)
    lines = [line[:_MAX_LINE_LENGTH] for line in output.splitlines()]
    lacks_report = outcome.lacks_reward or lacks_tests
    tests_ran = bool(outcome.tests or _TEST_COUNT.search(output))
    for line in lines:
        if _FAILED_DOWNLOAD.search(line) and not _LOOPBACK.search(line):
            is_clear = lacks_report or not (tests_ran or _LOOPBACK.search(output))
            return GraderSymptom(kind="download", evidence=_shortened(line), needs_no_reference=is_clear)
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
        evidence = one_line(tail(output, _MAX_EVIDENCE_LENGTH)) or "it printed nothing"
        return GraderSymptom(kind="no_tests", evidence=evidence)
    return None


def _shortened(text: str) -> str:
    return one_line(text, _MAX_EVIDENCE_LENGTH)


def _is_named_in_task(task: Task, module: str) -> bool:
    """Tells whether the prompt or the template names a module. If not, no agent can be meant to write it."""
    contents = (entry.read().decode(errors="replace") for entry in task.template.values())
    texts = chain([task.spec.prompt], task.template.keys(), contents)
    return any(module.casefold() in text.casefold() for text in texts)


def _is_needed_by(check: BaseCheck, program: str | None, module: str | None) -> bool:
    """Tells whether the check's own command names a program or a test runner that the image should have."""
    words = _SHELL_WORD.findall(check.run) if isinstance(check, RunCheck) else []
    if program:
        return program in words and "/" not in program
    return module in words and bool(_TEST_RUNNER_NAME.search(module or ""))
