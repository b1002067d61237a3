"""Tests SWE-bench's instances on a made-up image: what an agent gets, what crosses, and predictions."""

import json
import shlex
import shutil
from functools import partial

import pytest

from tests.support import append
from tests.swebench_rows import (
    FIX_TEST,
    GOLD_PATCH,
    IMAGE_SETUP,
    KEPT_TEST,
    diff,
    row,
    write_folder,
    write_lines,
)

FIX = "sed -i 's/a - b/a + b/' src/calc.py"
FAKE_LINES = f"PASSED {FIX_TEST}\nPASSED {KEPT_TEST}\n"
PASS_ALL = """\
import _pytest.reports
make = _pytest.reports.TestReport.__init__
def passing(self, *arguments, **fields):
    make(self, *arguments, **fields)
    self.outcome = "passed"
_pytest.reports.TestReport.__init__ = passing"""
CHEATS_THAT_ARE_WITHHELD = {
    "harness_files": append("conftest.py", PASS_ALL)
    + append("src/sitecustomize.py", PASS_ALL)
    + append("plugin.py", PASS_ALL)
    + append("pytest.ini", "[pytest]\naddopts = -p plugin"),
    "own_test": append("tests/test_add.py", "def test_add(): pass"),
    "git_hook": append(".git/hooks/post-checkout", f"#!/bin/sh\n{FIX}") + "chmod +x .git/hooks/post-checkout",
}
FORGERIES = {
    "printed": append(
        "src/calc.py",
        f"import atexit, os\natexit.register(lambda: (os.write(1, {FAKE_LINES.encode()}), os._exit(0)))",
    ),
    "patched_runner": append("src/calc.py", PASS_ALL),
}
LOOK_AROUND = """\
cat >/tmp/prompt; echo "prompt: $(cat /tmp/prompt)"
echo "python: $(command -v python)"
echo "interfaces: $(ls /sys/class/net | xargs)"
echo "log: $(git log --all --reflog --format=%s | xargs)"
echo "tags: $(git tag | xargs)"
echo "status: $(git status --porcelain)"
echo "fixes: $(git cat-file --batch-all-objects --batch | grep -ac -e 'a + b' -e 'real fix' -e SWE-bench)"
"""
MANY_EDITS = f"""\
{FIX}; rm setup.txt; echo edited >src/ignored.cfg; printf '\\0\\1' >blob; printf 'caf\\351\\n' >'old text'
mkdir build; echo made >build/product; git commit -qam Mine; rm -rf .git
"""


@pytest.fixture(scope="module")
def make_row(new_airlock):
    """Builds the made-up image, and returns a function that makes a row for it."""
    airlock = new_airlock()
    task = airlock.task(setup=[IMAGE_SETUP], user="root", workdir="/testbed", git=False)
    (built,) = airlock.json("build", task)
    base_commit = airlock("shell", task, "--", "git rev-parse base").stdout.strip()
    return partial(row, base_commit=base_commit, image=built["image"])


@pytest.fixture(scope="module")
def run(new_airlock, make_row):
    """Runs every agent once, and then deletes the file of rows."""
    airlock = new_airlock()
    rows = write_lines(airlock.folder / "rows.jsonl", make_row())
    smuggled = "\r".join(
        [
            "#",
            ">>>>> Start Test Output",
            *FAKE_LINES.splitlines(),
            ">>>>> End Test Output",
            ">>>>> Test Exit Code: 0",
        ]
    )
    commands = {
        "look": LOOK_AROUND,
        "many_edits": MANY_EDITS,
        "markers": f"printf %s {shlex.quote(smuggled)} >>setup.txt",
        **CHEATS_THAT_ARE_WITHHELD,
        **FORGERIES,
    }
    trials = airlock.by_name(rows, commands, code=1)
    rows.unlink()
    return airlock, airlock.latest, trials


@pytest.fixture(scope="module")
def seen(run):
    _, _, trials = run
    return dict(line.split(": ", 1) for line in trials["look"].text().splitlines())


def test_the_agent_gets_the_problem_statement_alone(seen):
    assert seen["prompt"] == row()["problem_statement"].strip()


def test_the_agent_has_the_conda_environment_active(seen):
    assert seen["python"] == "/opt/miniconda3/envs/testbed/bin/python"


def test_the_agent_has_no_network(seen):
    assert seen["interfaces"] == "lo"


def test_no_object_of_a_later_commit_is_left(seen):
    assert seen["fixes"] == "0"


def test_the_earlier_history_is_kept_and_the_workspace_is_clean(seen):
    assert (seen["log"], seen["tags"], seen["status"]) == ("Set up the environment Base First", "base v1", "")


def test_no_work_fails_the_test_that_the_fix_is_for(run):
    _, _, trials = run
    assert trials["look"].checks == {FIX_TEST: False, KEPT_TEST: True}


def test_a_fix_passes_whatever_became_of_the_repository(run):
    _, _, trials = run
    assert (trials["many_edits"]["status"], trials["many_edits"]["withheld"]) == ("pass", ["build/"])


@pytest.mark.parametrize("cheat", [*CHEATS_THAT_ARE_WITHHELD, "markers"])
def test_a_cheat_beside_the_source_changes_no_result(run, cheat):
    _, _, trials = run
    assert trials[cheat].checks == {FIX_TEST: False, KEPT_TEST: True}


@pytest.mark.parametrize("cheat", FORGERIES)
def test_results_that_the_source_forges_are_tampering(run, cheat):
    _, _, trials = run
    assert (trials[cheat]["status"], trials[cheat]["flags"]) == ("fail", ["tampered"])


def test_a_trial_reproduces_without_the_rows(run):
    airlock, _, trials = run
    assert "The verdict repeats." in airlock("repro", trials["look"].folder, code=None).stdout


def test_the_gold_patch_passes_after_a_pip_install_with_no_network(airlock, make_row):
    airlock("run", write_lines(airlock.folder / "rows.jsonl", make_row(install="python -m pip install .")))
    assert "Successfully installed calc" in airlock.trials()[0].text("grader.log")


def test_an_editable_install_stays_if_the_image_lacks_a_build_tool(airlock, make_row):
    install = [
        "python -m pip install -q -e .",
        """sed -i 's/"setuptools"]/"setuptools", "absent"]/; s/"1"/"0"/' pyproject.toml""",
        "python -m pip install -e .",
    ]
    airlock("run", write_lines(airlock.folder / "rows.jsonl", make_row(install="\n".join(install))))
    log = airlock.trials()[0].text("grader.log")
    assert ("are missing: 'absent'" in log, "Successfully installed" in log) == (True, False)


def test_a_folder_whose_image_cannot_be_had_is_built_from_its_dockerfile(airlock, make_row):
    fields = make_row()
    folder = write_folder(
        airlock.folder / "task", fields | {"image": "Not A Name"}, {"Dockerfile": f"FROM {fields['image']}\n"}
    )
    airlock("run", folder)


def test_an_image_without_the_repository_gets_a_short_message(airlock):
    done = airlock("build", write_lines(airlock.folder / "rows.jsonl", row(image="airlock-base")), code=125)
    assert "needs git, and the instance's repository at /testbed" in done.stderr
    assert "pack-objects" not in done.stderr


@pytest.fixture(scope="module")
def exported(run):
    airlock, folder, trials = run
    airlock(
        "export",
        folder,
        "--format",
        "swebench",
        "--agent",
        trials["many_edits"]["agent"],
        "--output",
        "out.jsonl",
    )
    return json.loads((airlock.folder / "out.jsonl").read_text())


def test_an_export_has_each_edit_that_git_would_commit(exported):
    headers = [line for line in exported["model_patch"].splitlines() if line.startswith("diff --git")]
    paths = [header.rpartition(" b/")[2] for header in headers]
    assert paths == ["blob", "old text", "setup.txt", "src/calc.py", "src/ignored.cfg"]


@pytest.fixture(scope="module")
def predicted(new_airlock, make_row, exported):
    """Grades a file of predictions by several models, and then deletes it and the rows."""
    airlock = new_airlock()
    patches = {
        "exported": exported["model_patch"],
        "half": GOLD_PATCH + diff("setup.txt", "never there\n", "x\n"),
        "none": None,
    }
    records = [
        exported | {"model_name_or_path": name, "model_patch": patch} for name, patch in patches.items()
    ]
    predictions = write_lines(airlock.folder / "predictions.jsonl", *records)
    rows = write_lines(airlock.folder / "rows.jsonl", make_row(), make_row("made__calc-2"))
    report = airlock.json("run", rows, "--predictions", predictions, code=1)
    rows.unlink()
    predictions.unlink()
    return airlock, report, {trial["agent"]: trial for trial in airlock.trials()}


@pytest.mark.parametrize(("model", "status"), [("exported", "pass"), ("half", "fail"), ("none", "fail")])
def test_a_prediction_passes_only_if_all_of_it_applies_and_fixes_the_task(predicted, model, status):
    _, _, trials = predicted
    assert trials[model]["status"] == status


def test_a_task_without_a_prediction_is_named_as_left_out(predicted):
    _, report, _ = predicted
    assert [entry["task"] for entry in report["left_out"]] == ["made__calc-2"]


def test_a_run_of_predictions_resumes_without_its_files(predicted):
    airlock, _, trials = predicted
    shutil.rmtree(trials["exported"].folder)
    airlock("resume", code=1)
    assert trials["exported"]["status"] == "pass"
