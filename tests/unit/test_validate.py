"""Validation finds missing probes, leaks and useless checks, without running a task."""

import subprocess
import sys

import pytest

from runner.authoring.validate import validate, validate_all
from runner.task.discovery import load_task
from tests.support import ADD_TESTS, BROKEN_ADD, FIXED_ADD, ROOT, write_files

PROBES = {
    "probes/alternative-correct/calc.py": BROKEN_ADD.replace("a - b", "sum((a, b))"),
    "probes/incomplete-polished/calc.py": BROKEN_ADD.replace("a - b", "abs(a) + abs(b)"),
    "probes/regressive/calc.py": FIXED_ADD.replace("-a", "a"),
}


def problems(airlock, files=None, **spec):
    """Validates a task that is valid but for these files and settings."""
    return validate(load_task(airlock.add_task(files=PROBES | (files or {}), **spec))).problems


def prefixed(mark, text):
    return "".join(mark + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(
    ("files", "spec", "message"),
    [
        ({"template/notes.txt": ADD_TESTS}, {}, "grader/test_calc.py has leaked into template/notes.txt"),
        ({"template/test_calc.py": ADD_TESTS}, {}, "list it under `protect`"),
        ({"template/a.py": ADD_TESTS.replace("\n", "\r\n").replace("    ", "\t")}, {}, "template/a.py"),
        ({"template/a.py": ADD_TESTS.replace("test_", "test_my_")}, {}, "template/a.py"),
        ({"template/calc.py": BROKEN_ADD + prefixed("# ", ADD_TESTS)}, {}, "into template/calc.py"),
        ({"template/x.patch": prefixed("+", ADD_TESTS)}, {}, "template/x.patch"),
        ({"template/.old/calc.bak": FIXED_ADD}, {}, "probes/complete/calc.py has leaked"),
        ({"template/README.md": f"Hint:\n```\n{FIXED_ADD}```\n"}, {}, "into template/README.md"),
        (
            {"grader/expected.bin": b"\0\1\2", "template/data": b"\0\1\2"},
            {},
            "grader/expected.bin has leaked",
        ),
        ({"Dockerfile": "FROM airlock-base\n", "copy.py": ADD_TESTS}, {}, "the build context/copy.py"),
        ({}, {"setup": [f"cat > /opt/t.py <<E\n{ADD_TESTS}E"]}, "into `setup`"),
        ({}, {"prompt": f"Make these pass:\n{prefixed('> ', ADD_TESTS)}"}, "leaked into the prompt"),
        ({}, {"prompt": f"Fix calc.py, like so:\n{FIXED_ADD}"}, "leaked into the prompt"),
        ({}, {"prompt": "Make grader/test_calc.py pass."}, "the prompt names grader/test_calc.py"),
        ({"template/grader/other.py": "x = 1"}, {}, "template/grader has the name of a hidden part"),
        ({"template/old/probes/complete/x": "x"}, {}, "has the path of a hidden file"),
        ({}, {"prompt": "Is it a race?", "checks": [{"answer": "race"}]}, "gives away the answer"),
        ({}, {"checks": [{"answer": "(yes)?"}]}, "passes on an empty message"),
        ({}, {"checks": [{"run": 'sh "$GRADER_DIR/tset.sh"'}]}, "needs grader/tset.sh"),
        ({}, {"probes": {"incomplete-polished": "partal"}}, "Did you mean 'partial'?"),
        ({}, {"probes": {"complete": "partial"}}, "cannot be expected to be 'partial'"),
        ({}, {"probes": {"incomplete-polished": "complete"}}, "cannot be expected to be 'complete'"),
        ({"probes/alternative-correct/calc.py": FIXED_ADD}, {}, "is a copy of"),
        ({"probes/complete/calc.py": BROKEN_ADD}, {}, "the template already holds"),
        ({"preset.yml": "hats: [1"}, {"preset": "preset.yml"}, "preset.yml:"),
    ],
)
def test_a_flaw_in_a_task_is_named(airlock, files, spec, message):
    assert message in "\n".join(problems(airlock, files, **spec))


@pytest.mark.parametrize(
    ("files", "spec"),
    [
        ({}, {"family": "fix", "version": "1", "allowed_actions": ["edit"], "contamination_risk": "low"}),
        ({"template/test_calc.py": ADD_TESTS}, {"protect": ["test_calc.py"]}),
        ({"template/test_calc.py": ADD_TESTS.partition("def test_add_neg")[0]}, {}),
        ({"template/conftest.py": "X = 1\n", "grader/conftest.py": "X = 1\n", "grader/empty": ""}, {}),
        (
            {
                "template/util.py": "def twice(a):\n    return 2 * a\n",
                "probes/complete/util.py": "def twice(a):\n    return 2 * a\n",
            },
            {},
        ),
        ({}, {"prompt": f"This is wrong:\n{BROKEN_ADD}For example, assert add(2, 3) == 5."}),
        ({}, {"pass_as": "task_defect", "probes": {"complete": "task_defect"}}),
    ],
)
def test_what_only_resembles_a_leak_is_valid(airlock, files, spec):
    assert problems(airlock, files, **spec) == []


def test_a_link_to_the_grader_is_a_leak(airlock):
    task = airlock.add_task(files=PROBES)
    (task / "template/t.py").symlink_to("../grader/test_calc.py")
    (validation,) = validate_all([str(task)])
    assert "template/t.py is a link to a hidden file. Remove it." in validation.problems


@pytest.mark.parametrize(
    ("files", "spec", "is_required"),
    [
        ({}, {}, False),
        ({"template/a.txt": "a"}, {}, False),
        ({"template/a.txt": "a"}, {"checks": [{"file": "a.txt", "contains": "b"}]}, False),
        ({"template/a.txt": "a"}, {"checks": [{"file": "a.txt", "unchanged": True}]}, True),
        ({"template/a.txt": "a"}, {"checks": [{"run": "true"}]}, True),
        ({"template/a.txt": "a"}, {"checks": [{"run": "true"}], "regression_checks": []}, False),
    ],
)
def test_a_regressive_probe_is_required_only_if_something_can_break(airlock, files, spec, is_required):
    missing = validate(load_task(airlock.task(files=files, **spec))).missing_probes
    assert ("regressive" in missing) == is_required


def test_the_other_standard_probes_are_always_required(airlock):
    missing = validate(load_task(airlock.task())).missing_probes
    assert missing == ["complete", "alternative-correct", "incomplete-polished"]


def test_all_problems_of_all_tasks_are_reported_at_once(airlock):
    airlock.add_task("suite/good", PROBES)
    airlock.add_task("suite/leaky", {"template/notes.txt": ADD_TESTS})
    airlock.task("suite/malformed", famliy="x", limits={"memory": 5})
    validations = validate_all([str(airlock.folder / "suite")])
    problem_counts = {validation.name: len(validation.problems) for validation in validations}
    assert problem_counts == {"good": 0, "leaky": 4, "malformed": 2}


def test_a_preset_file_is_linted(tmp_path):
    write_files(tmp_path, {"bad.yml": "hats: [1"})
    bad, good = validate_all([str(tmp_path / "bad.yml"), str(ROOT / "tasks/presets/api-design/preset.yml")])
    assert bad.problems
    assert good.problems == []


def test_a_foreign_task_needs_only_its_reference():
    assert validate(load_task(ROOT / "tests/fixtures/exercism")).problems == []


def test_the_command_imports_no_heavy_library():
    code = (
        "import sys; from runner.cli import main\n"
        "try: main(['validate', 'smoke', 'presets'])\n"
        "finally: print(*sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "20 of 20 valid" in printed
    assert not {"docker", "aiohttp", "rich", "jinja2", "markdown_it"} & set(printed.split())


def test_a_misspelt_template_folder_is_found(airlock):
    task = load_task(airlock.task(files={"templates/a.txt": "a"}))
    assert "templates/ is not read, and there is no template/. Rename it." in validate(task).problems
