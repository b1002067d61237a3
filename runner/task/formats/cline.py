"""Loads a Cline smoke scenario, which is a config.json and an optional template/ folder."""

from pathlib import Path
from typing import Any

from pydantic import Field

from runner.documents import Document
from runner.errors import BadInput
from runner.task.checks import InnerPath
from runner.task.formats.foreign import LenientModel, LenientText, read_json, starting_files, unknown_keys
from runner.task.model import Task, TaskSpec
from runner.units import Duration


class ClineExpectedContent(LenientModel):
    """Names a file, and text that it must contain when the agent is done."""

    file: InnerPath
    contains: LenientText


class ClineScenario(LenientModel):
    """Holds the content of a scenario's config.json."""

    prompt: str
    timeout: Duration = 600.0
    files: list[InnerPath] = Field(default=[], alias="expectedFiles")
    contents: list[ClineExpectedContent] = Field(default=[], alias="expectedContent")
    models: list[str] = []
    required_env: list[str] = Field(default=[], alias="requiredEnv")
    name: LenientText | None = None
    description: LenientText | None = None
    provider: str | None = None
    auth: dict[str, Any] | None = None


def load(folder: Path) -> Task:
    document = read_json(folder / "config.json")
    scenario = document.parse(ClineScenario)
    if not scenario.prompt.strip():
        raise BadInput(f"{document.place('prompt')}: prompt: is empty. Say what the agent should do.")
    warnings = tuple(unknown_keys(scenario, document))
    checks = _checks(scenario)
    if not checks:
        problem = "expects nothing, so any agent would pass. Add expectedFiles or expectedContent."
        raise BadInput("\n".join([*warnings, f"{document.path}: {problem}"]))
    metadata = scenario.model_dump(include={"name", "description", "provider", "auth"}, exclude_none=True)
    settings = {
        "prompt": scenario.prompt,
        "checks": checks,
        "limits": {"timeout": scenario.timeout},
        "models": scenario.models,
        "required_env": scenario.required_env,
        "metadata": metadata,
    }
    return Task(
        name=folder.name,
        folder=folder,
        spec=Document(document.path, settings).parse(TaskSpec),
        template=starting_files(folder / "template"),
        origin="cline",
        notices=warnings,
    )


def _checks(scenario: ClineScenario) -> list[dict[str, object]]:
    """Returns the scenario's expectations as task.yaml would spell them."""
    checks: list[dict[str, object]] = [{"file": path, "exists": True} for path in scenario.files]
    for content in scenario.contents:
        name = f"{content.file} contains {content.contains!r}"
        checks.append({"name": name, "file": content.file, "contains": content.contains})
    return checks
