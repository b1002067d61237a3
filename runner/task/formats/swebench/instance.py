"""Turns a SWE-bench instance, from a row or from a folder, into a task."""

import codecs
import json
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from runner.errors import BadInput
from runner.task.checks import InnerPath, SwebenchCheck, SwebenchEvalType
from runner.task.left_out import UnsupportedTask
from runner.task.limits import Limits
from runner.task.model import REFERENCE, SOLVE_SCRIPT, Task, TaskSpec
from runner.task.tree import Entry, Tree, with_runnable_scripts
from runner.text import printable

# These name the parts of the task's grader/.
EVAL_SCRIPT = "eval.sh"
TESTS_FILE = "tests.json"
ASSETS_PREFIX = "assets/"
# An eval script prints these around the output of its tests.
START_MARKER = ">>>>> Start Test Output"
END_MARKER = ">>>>> End Test Output"

# Half an hour for the tests is the default of SWE-bench's harness.
_LIMITS = Limits.model_validate(
    {"timeout": "1h", "grader_timeout": "30m", "memory": "4G", "pids": 4096, "disk": "10G"}
)
# Version 5 of SWE-bench added these to its rows.
_NEW_FIELDS = ("image", "eval_script", "log_parser", "eval_type")
_CONDA_ACTIVATION = re.compile(r"(?m)^source (/[\w/.-]+)/bin/activate\r?\nconda activate ([\w.-]+)\r?$")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Django and SymPy run their tests with a module of this name.
_TEST_RUNNERS = ["runtests.py"]
_PATCHED_PATH = re.compile(
    r'(?m)^(?:\+\+\+|diff --git "?a/.*) (?P<quote>"?)b/(?P<path>[^\t\r\n]+?)"?(?:[\t\r]|$)'
)


def _from_json_text(value: object) -> object:
    """Most data sets hold their lists and mappings as JSON inside a string."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value or "null")
    except (ValueError, RecursionError):
        raise ValueError("is text that is not JSON") from None


_TestNames = Annotated[list[str], BeforeValidator(_from_json_text)]


class _Asset(BaseModel):
    path: InnerPath | None = None


class _Assets(BaseModel):
    """Lists the binary files that the patches cannot carry. They are put in place before the tests run."""

    patch: list[_Asset] | None = None
    test_patch: list[_Asset] | None = None

    @property
    def paths(self) -> set[str]:
        return {asset.path for asset in (*(self.patch or ()), *(self.test_patch or ())) if asset.path}


class Instance(BaseModel):
    """Holds the fields of a row that Airlock uses. The others, such as the hints, reach no agent."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    instance_id: str
    repo: str = ""
    version: str = ""
    base_commit: str = Field(pattern=r"^[0-9a-fA-F]{7,64}$")
    problem_statement: str
    # A data set may keep its gold patches back.
    patch: str = ""
    test_patch: str = ""
    FAIL_TO_PASS: _TestNames
    PASS_TO_PASS: _TestNames
    image: str | None = None
    eval_script: str
    log_parser: str
    eval_type: SwebenchEvalType
    image_assets: Annotated[_Assets | None, BeforeValidator(_from_json_text)] = None
    split: str | None = None
    datasets: list[str] = []

    @field_validator("problem_statement")
    @classmethod
    def _is_not_blank(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("is empty")
        return text.replace("\r\n", "\n").encode(errors="replace").decode()

    @field_validator("repo", "version", "image", "log_parser", "split", "datasets")
    @classmethod
    def _is_printable(cls, value: str | list[str]) -> str | list[str]:
        if not "".join(value).isprintable():
            raise ValueError("has a character that cannot be printed")
        return value

    @field_validator("eval_script")
    @classmethod
    def _has_markers(cls, script: str) -> str:
        if not re.search(f"(?s){START_MARKER}.*\n.*{END_MARKER}", script):
            raise ValueError(f"should print '{START_MARKER}' and '{END_MARKER}', around its tests")
        return script


def parse_instance(fields: dict[str, Any], place: str, *, has_dockerfile: bool = False) -> Instance:
    """Raises BadInput, which starts with `place`, unless the fields describe an instance that can run."""
    given = {name: value for name, value in fields.items() if value is not None}
    missing = [
        name for name in _NEW_FIELDS if not given.get(name) and (name != "image" or not has_dockerfile)
    ]
    if missing and "problem_statement" in given:
        raise UnsupportedTask(
            place,
            f"SWE-bench rows without {', '.join(f'`{name}`' for name in missing)}, as before its version 5",
            "Download the data set again from the SWE-bench organisation on Hugging Face, "
            "such as SWE-bench/SWE-bench_Verified. Its current rows name their images.",
        )
    try:
        instance = Instance.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(_describe(problem["loc"], problem["msg"]) for problem in error.errors()[:5])
        raise BadInput(f"{place}: {printable(problems)}. Correct it, or download it again.") from None
    if not instance.FAIL_TO_PASS and not instance.PASS_TO_PASS:
        raise BadInput(f"{place}: names no test, so nothing can grade it. Use a row that has FAIL_TO_PASS.")
    return instance


def _describe(location: tuple[int | str, ...], message: str) -> str:
    cause = re.sub(r"^(Value error,|Input|String) ", "", message).replace("Field required", "is missing")
    return f"`{'.'.join(map(str, location))}` {cause}"


def task_of(
    instance: Instance, place: str, folder: Path, *, context: Tree | None = None, assets: Tree | None = None
) -> Task:
    """Returns the task. Only a folder has a build `context`, and the `assets` that its instance lists."""
    assets = assets or {}
    if instance.image_assets and instance.image_assets.paths - assets.keys():
        raise UnsupportedTask(
            place,
            "SWE-bench rows whose tests need binary files that must be downloaded (`image_assets`)",
            "Use the instance's task folder, which has them in test_assets/.",
        )
    test_files = (_patched_paths(instance.test_patch) | assets.keys()) - _patched_paths(instance.patch)
    check = SwebenchCheck(
        swebench=instance.instance_id,
        test_files=sorted(test_files),
        **instance.model_dump(include={"repo", "version", "log_parser", "eval_type"}),
    )
    spec = TaskSpec(
        prompt=instance.problem_statement,
        tags=[tag for tag in (instance.repo, instance.split, *instance.datasets) if tag],
        image=instance.image,
        workdir="/testbed",
        user="root",
        git=False,
        setup=[_script("prune_history.sh").replace("BASE_COMMIT", instance.base_commit)],
        env=_conda_variables(instance.eval_script),
        limits=_LIMITS,
        protect=_TEST_RUNNERS,
        checks=[check],
    )
    tests = instance.model_dump(include={"FAIL_TO_PASS", "PASS_TO_PASS"})
    grader = {
        EVAL_SCRIPT: Entry(_as_bytes(instance.eval_script)),
        TESTS_FILE: Entry(json.dumps(tests, indent=2).encode()),
        **{ASSETS_PREFIX + path: entry for path, entry in assets.items()},
    }
    return Task(
        name=instance.instance_id,
        folder=folder,
        spec=spec,
        grader=with_runnable_scripts(grader),
        probes={REFERENCE: probe_of_patch(instance.patch)} if instance.patch.strip() else {},
        context=context or {},
        origin="swebench",
    )


def probe_of_patch(patch: str) -> Tree:
    """Returns a probe that applies a patch to the workspace."""
    script = Entry(_script("apply_patch.sh").encode(), executable=True)
    return {SOLVE_SCRIPT: script, "patch.diff": Entry(_as_bytes(patch))}


def _as_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        # JSON can spell half of a character, which stands for no byte.
        return text.encode(errors="replace")


@cache
def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def _conda_variables(eval_script: str) -> dict[str, str]:
    """Returns the variables that make the script's conda environment active, in any shell or in none."""
    activation = _CONDA_ACTIVATION.search(eval_script)
    if not activation:
        return {}
    root, name = activation.groups()
    prefix = f"{root}/envs/{name}"
    return {
        "PATH": f"{prefix}/bin:{root}/condabin:{root}/bin:{_SYSTEM_PATH}",
        "CONDA_PREFIX": prefix,
        "CONDA_DEFAULT_ENV": name,
    }


def _patched_paths(patch: str) -> set[str]:
    """Returns the paths of the workspace that a patch writes or deletes."""
    paths = set()
    for header in _PATCHED_PATH.finditer(patch):
        path = _as_bytes(header["path"])
        if header["quote"]:
            # Git spells unusual bytes as a C string does.
            path = codecs.escape_decode(path, "replace")[0]
        paths.add(path.decode(errors="replace"))
    return {path for path in paths if ".." not in path.split("/") and path.strip("/ ")}
