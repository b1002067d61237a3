"""Notices a failed check that may not be the work's doing. Only a control can confirm it: see blame.py."""

import re
from itertools import chain

from runner.grading.modes.base import Mode
from runner.grading.records import CheckOutcome, Trouble
from runner.sandbox.model import ExecResult
from runner.task.checks import BaseCheck, RewardCheck, RunCheck
from runner.task.model import Task
from runner.text import one_line, printable, tail

_DOWNLOAD = re.compile(
    r"(?i)(?:could ?n[o']t|cannot|unable to|failed to|error (?:while )?)"
    r" ?(?:resolve|connect|fetch|download|retrieve|access '?http|locate package|find a version|get `)"
    r"|name resolution|name or service not known|no such host|dns error|network is unreachable|bad address"
    r"|connection (?:refused|reset|timed out|error|failed|broken)|max retries exceeded|urlopen error"
    r"|certificate verif|\b(?:ENOTFOUND|EAI_AGAIN|ETIMEDOUT|ECONNRESET)\b|^(?:curl: \(\d+\)|wget: )"
    r"|(?:http|error)\D{0,20}\b(?:403|404|407|429|50[0234])\b|no matching distribution"
)
_LOOPBACK = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0|::1\b")
_MISSING = re.compile(r"(?:^|\s)([^\s:]+): (?:command )?not found$|No module named '?([\w.]+)")
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w{1,100})'")
_TEST_RUNNER = re.compile(r"test|nose|^[tn]ox$")
_TALLY = re.compile(r"\b\d+ (?:passed|failed)\b|^Ran \d+ tests?\b", re.MULTILINE)
_LONGEST_LINE = 1000


def trouble_of(mode: Mode, check: BaseCheck, outcome: CheckOutcome, done: ExecResult) -> Trouble | None:
    """`done` is the check's command, and `outcome` what came of it."""
    if outcome.is_forged or (outcome.passed and (outcome.tests or not check.lists_tests)):
        return None
    if done.code is None:
        return Trouble(kind="halted", words=outcome.problem or "")
    output = printable(done.output)
    lines = [line[:_LONGEST_LINE] for line in output.splitlines()]
    lacks_report = outcome.lacks_reward or (check.lists_tests and not outcome.tests)
    tests_ran = bool(outcome.tests or _TALLY.search(output))
    if failed := next(filter(_tells_of_download, lines), None):
        is_clear = lacks_report or not (tests_ran or _LOOPBACK.search(output))
        return Trouble(kind="download", words=one_line(failed, 200), needs_no_reference=is_clear)
    if lacks_report:
        words = one_line(outcome.problem or "no test ran", 200)
        return Trouble(kind="no_report", words=words, needs_no_reference=True)
    is_sealed = mode.is_sealed
    if is_sealed and (module := _NO_MODULE.search(output)) and not _mentions(mode.task_image.task, module[1]):
        return Trouble(kind="missing_program", words=module[0], needs_no_reference=True)
    if tests_ran:
        return None
    if missing := next(filter(None, map(_MISSING.search, lines)), None):
        is_clear = is_sealed and _is_needed_by(check, program=missing[1], module=missing[2])
        return Trouble(
            kind="missing_program", words=one_line(missing.string, 200), needs_no_reference=is_clear
        )
    # A verifier may hide why its tests did not start, and write a reward of 0 all the same.
    if isinstance(check, RewardCheck):
        return Trouble(kind="no_tests", words=one_line(tail(output, 200)) or "it printed nothing")
    return None


def _tells_of_download(line: str) -> bool:
    return bool(_DOWNLOAD.search(line)) and not _LOOPBACK.search(line)


def _mentions(task: Task, name: str) -> bool:
    """An agent cannot be meant to write a module that neither the prompt nor the template names."""
    texts = chain(
        (task.spec.prompt, *task.template),
        (e.read().decode(errors="replace") for e in task.template.values()),
    )
    return any(name.casefold() in text.casefold() for text in texts)


def _is_needed_by(check: BaseCheck, program: str | None, module: str | None) -> bool:
    """Tells whether the check's own command names something that the work is not meant to bring."""
    words = re.findall(r"[^\s;&|()]+", check.run) if isinstance(check, RunCheck) else []
    if program:
        return program in words and "/" not in program
    return module in words and bool(_TEST_RUNNER.search(module or ""))
