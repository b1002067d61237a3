"""junit.xml: a suite for each agent, and a case for each trial."""

from collections.abc import Sequence
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, TestCase, TestSuite

from runner.files import replacing
from runner.report.figures import Trial
from runner.report.model import Report
from runner.report.summary import marks
from runner.text import printable


def write_junit(path: Path, report: Report, trials: Sequence[Trial]) -> None:
    cases: dict[str, list[TestCase]] = {agent.label: [] for agent in report.agents}
    for row, trial in zip(report.trials, trials, strict=True):
        seconds = trial.result.seconds.get("total", 0.0) if trial.result else 0.0
        case = TestCase(printable(f"{row.task} #{row.trial}"), printable(row.name), seconds)
        if facts := [*marks(row), *(f"model: {model}" for model in row.models)]:
            case.system_out = printable("\n".join(facts))
        if row.status != "pass":
            # An unfinished trial is no skip: a run that was cut short must not look green.
            problem = (Error if row.status in ("error", "unfinished") else Failure)(
                printable(row.reason), row.status
            )
            problem.text = printable("\n".join(filter(None, [row.reason, *marks(row), row.repro])))
            case.result = [problem]
        cases[row.label].append(case)
    document = JUnitXml(printable(f"airlock {report.run}"))
    for agent in report.agents:
        suite = TestSuite(printable(agent.name))
        suite.add_property("grading", printable(", ".join(report.grading)))
        if agent.models:
            suite.add_property("models", printable(", ".join(agent.models)))
        if agent.model_changed:
            suite.add_property("model_changed", str(agent.model_changed))
        suite.add_testcases(cases[agent.label])
        document.add_testsuite(suite)
    document.update_statistics()  # type: ignore[no-untyped-call]
    with replacing(path) as draft:
        document.write(str(draft))
