"""Writes junit.xml, which has a test suite for each agent and a test case for each trial or left-out task."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from runner.files import replacing
from runner.report.figures import LoadedTrial
from runner.report.model import Report, TrialReport
from runner.report.summary import trial_remarks
from runner.task.left_out import LeftOutTask
from runner.text import printable


def write_junit(path: Path, report: Report, trials: Sequence[LoadedTrial]) -> None:
    cases_by_agent = defaultdict(list)
    for row, trial in zip(report.trials, trials, strict=True):
        cases_by_agent[row.label].append(_test_case(row, trial))
    document = JUnitXml(printable(f"airlock {report.run}"))
    for agent in report.agents:
        suite = TestSuite(printable(agent.name))
        suite.add_property("grading", printable(", ".join(report.grading)))
        if agent.models:
            suite.add_property("models", printable(", ".join(agent.models)))
        if agent.model_changed:
            suite.add_property("model_changed", str(agent.model_changed))
        if agent.mean_reward is not None:
            suite.add_property("mean_reward", str(agent.mean_reward))
        if report.left_out:
            suite.add_property("left_out", str(len(report.left_out)))
        suite.add_testcases(cases_by_agent[agent.label])
        suite.add_testcases([_skipped_case(entry, agent.name) for entry in report.left_out])
        document.add_testsuite(suite)
    document.update_statistics()  # type: ignore[no-untyped-call]
    with replacing(path) as draft:
        document.write(str(draft))


def _skipped_case(entry: LeftOutTask, agent: str) -> TestCase:
    case = TestCase(printable(entry.task), printable(agent), 0)
    case.result = [Skipped(printable(entry.reason), entry.cause)]
    return case


def _test_case(row: TrialReport, trial: LoadedTrial) -> TestCase:
    seconds = trial.result.seconds.get("total", 0.0) if trial.result else 0.0
    case = TestCase(printable(f"{row.task} #{row.trial}"), printable(row.name), seconds)
    remarks = trial_remarks(row)
    output = remarks + [f"model: {model}" for model in row.models]
    if output:
        case.system_out = printable("\n".join(output))
    if row.status != "pass":
        # An unfinished trial is an error and not a skip, so that a run that was cut short never looks green.
        problem_type = Error if row.status in ("error", "unfinished") else Failure
        problem = problem_type(printable(row.reason), row.status)
        problem.text = printable("\n".join(line for line in (row.reason, *remarks, row.repro) if line))
        case.result = [problem]
    return case
