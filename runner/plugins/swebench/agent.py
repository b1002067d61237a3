"""Defines the agent that --predictions adds to a run. It applies a stored patch, and calls no model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.protocol import Agent, AgentEntry, AgentSelection
from runner.cli.common import notice
from runner.errors import BadInput
from runner.sandbox.probe import play_probe
from runner.task.checks import SwebenchCheck
from runner.task.formats.swebench.instance import probe_of_patch
from runner.task.formats.swebench.records import read_records
from runner.task.model import Task
from runner.text import counted, listed, one_line


class PredictionsAgent(Agent):
    """Applies the patch that a predictions file has for the task. The run stores the patches."""

    description = "Applies the patches of a SWE-bench predictions file."
    needs = ("--predictions",)

    def configure(self, kind: str, selection: AgentSelection, tasks: Sequence[Task]) -> Iterator[AgentEntry]:
        files = cast(Sequence[Path], selection.options.get("predictions", ()))
        if not files:
            raise BadInput(f"--agent {kind} needs the patches to apply. Add --predictions FILE.")
        for file in files:
            entries = []
            for model, patches in read_predictions(file).items():
                own_tasks = [task for task in tasks if instance_id(task) in patches]
                by_task = {task.name: patches[instance_id(task)] for task in own_tasks}
                if own_tasks:
                    entries.append(AgentEntry(model, AgentConfig(kind=kind, task_options=by_task), own_tasks))
            if not entries:
                raise BadInput(
                    f"{file}: has no prediction for {listed([task.name for task in tasks])}. "
                    "Name the rows that it was made for."
                )
            for entry in entries:
                if missing := len(tasks) - len(entry.tasks):
                    notice(
                        f"{file}: {entry.name} has no prediction for {counted(missing, 'task')}. "
                        f"Its pass rate covers only the other {len(entry.tasks)}."
                    )
            yield from entries

    def run(self, context: AgentContext) -> AgentOutcome:
        probe = probe_of_patch(context.config.task_options[context.task.name])
        done = play_probe(context.task_image, context.sandbox, probe, context.deadline, context.output)
        return context.outcome(done, "The patch does not apply." if done.code else "")


def instance_id(task: Task) -> str:
    """Returns the id by which predictions refer to a task. Its name differs if two files have that id."""
    ids = (check.swebench for check in task.spec.checks if isinstance(check, SwebenchCheck))
    return next(ids, task.name)


def read_predictions(file: Path) -> dict[str, dict[str, str]]:
    """Returns the patches of a file, by the name of their model and then by instance id."""
    patches: dict[str, dict[str, str]] = defaultdict(dict)
    for instance, fields, place in read_records(file, "prediction"):
        model = one_line(str(fields.get("model_name_or_path") or "")) or file.stem
        # A null patch says that the model gave none.
        if "model_patch" not in fields or not isinstance(fields["model_patch"], str | None):
            raise BadInput(f"{place}: {one_line(instance)} has no `model_patch`. Give it the diff, as text.")
        if instance in patches[model]:
            raise BadInput(f"{place}: {one_line(instance)} has a prediction already. Keep one of them.")
        patches[model][instance] = fields["model_patch"] or ""
    merged = {instance: patch for by_id in patches.values() for instance, patch in by_id.items()}
    # With one patch for each instance, a file is one submission, even if its lines name several models.
    if len(patches) > 1 and len(merged) == sum(map(len, patches.values())):
        return {file.stem: merged}
    return patches
