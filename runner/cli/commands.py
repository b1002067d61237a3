"""Lists the subcommands of `airlock`, under the headings that --help shows."""

from collections.abc import Mapping

from runner.extensions import CommandEntry, plugins


def _command(module: str, name: str, summary: str, *project_defaults: str) -> tuple[str, CommandEntry]:
    return name, CommandEntry(f"runner.cli.{module}:{name}_command", summary, project_defaults)


_CORE_COMMANDS = {
    "Run agents": [
        _command("run", "run", "Run agents on tasks, and grade their work."),
        _command("run", "resume", "Finish the trials of a run that are missing or ended in an error."),
        _command(
            "run",
            "regrade",
            "Grade a run's stored work again with the tasks' current graders.",
            "judge_model",
        ),
        _command("agents", "agents", "List the built-in agents and what each needs."),
    ],
    "Read and compare results": [
        _command("runs", "runs", "List the runs of an output folder, and each agent's trend."),
        _command("runs", "view", "Serve a run's page on this machine, and update it while the run goes."),
        _command("report", "report", "Write and show a run's reports."),
        _command("report", "compare", "Tell whether one run is better or worse than another."),
        _command("baseline", "baseline", "Keep an accepted result, and check later runs against it."),
    ],
    "Investigate failures": [
        _command("repro", "repro", "Reproduce a trial's verdict, its workspace or its agent's run."),
        _command("repro", "shell", "Open a shell in a task's container, as an agent would find it."),
        _command(
            "report", "triage", "Describe each group of failures in a file that an agent can work from."
        ),
    ],
    "Write and check tasks": [
        _command("new", "new", "Create a task, from an example or from a repository's commits."),
        _command("tasks", "list", "List tasks."),
        _command("calibrate", "check", "Run validate, calibrate and audit together.", "judge_model"),
        _command("inspect", "validate", "Check tasks for missing parts and leaked answers."),
        _command(
            "calibrate", "calibrate", "Test tasks' graders on known solutions and on cheats.", "judge_model"
        ),
        _command("inspect", "audit", "Check a collection of tasks or a git repository for consistency."),
        _command(
            "calibrate",
            "grade",
            "Grade one of a task's probes, or work that was done elsewhere.",
            "judge_model",
        ),
        _command("inspect", "prepare", "Export tasks without their hidden parts."),
        _command("schema", "schema", "Print the JSON Schema of task.yaml or agent.yaml."),
    ],
    "Look after this machine": [
        _command(
            "doctor",
            "doctor",
            "Check that this machine can run trials, and try an agent and a model.",
            "prices",
        ),
        _command("tasks", "build", "Build tasks' images ahead of a run."),
        _command("clean", "clean", "Remove the containers, images and volumes that Airlock left."),
    ],
}


def commands_by_section() -> dict[str, Mapping[str, CommandEntry]]:
    sections: dict[str, Mapping[str, CommandEntry]] = {
        heading: dict(commands) for heading, commands in _CORE_COMMANDS.items()
    }
    sections["From plug-ins"] = {
        name: entry for plugin in plugins() for name, entry in plugin.commands.items()
    }
    return sections


def all_commands() -> dict[str, CommandEntry]:
    return {name: entry for section in commands_by_section().values() for name, entry in section.items()}
