"""Tests the multi-model loop, with shell commands as its backends."""

import gzip
import json
import signal
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from tests.provider import files_holding
from tests.support import BROKEN_ADD, FIX_ADD, FIXED_ADD, Trial, wait_for, write_files

CHECK = "python3 -c 'import calc; assert calc.add(2, 3) == 5, \"add is wrong\"'"


@pytest.fixture
def repo(airlock):
    return write_files(airlock.folder / "repo", {"calc.py": BROKEN_ADD})


def record(airlock, name):
    return Trial((airlock.folder / ".eval/loops" / name / "latest").resolve())


def history(trial, *keys):
    lines = map(json.loads, trial.text("loop-history.log").splitlines())
    return [tuple(line[key] for key in keys) for line in lines]


@pytest.fixture(scope="module")
def loop(new_airlock):
    """Runs a loop of five iterations, with a council in the third and a failed check in the fourth."""
    airlock = new_airlock()
    repo = write_files(airlock.folder / "repo", {"calc.py": BROKEN_ADD, ".claude/library/catalog.json": "{}"})
    goal = "1. Research the bug\n2. Decide on a fix\n3. Write it\n\nThen say <promise>ALL GOOD</promise>."
    agent = f"""case $AIRLOCK_ITERATION$AIRLOCK_COUNCIL_ROLE in
        1) cat; echo "it subtracts" > .agent/notes; echo "NEXT: draw a diagram" ;;
        2) echo "my notes say $(cat .agent/notes)" ;;
        3answer) ls seen && exit; touch seen; echo "CHOICE: plan $((AIRLOCK_COUNCIL_SEAT / 3))" ;;
        3rank) echo "RANKING: A, B" ;;
        3chair) echo "Use plus."; echo "ALL GOOD" ;;
        4) echo "Fixed. <promise>ALL GOOD</promise>" ;;
        5) grep -q "add is wrong" && {FIX_ADD}; echo "Fixed. <promise>ALL GOOD</promise>" ;;
    esac"""
    flags = ("--repo", repo, "--agent-cmd", agent, "--check", CHECK, "--max-iterations", 5)
    done = airlock("loop", goal, "fix", *flags, env={"USE_COUNCIL": "true"})
    return SimpleNamespace(
        airlock=airlock, repo=repo, goal=goal, stdout=done.stdout, trial=record(airlock, "fix")
    )


def test_a_loop_follows_its_steps_and_goes_on_until_the_check_passes(loop):
    assert history(loop.trial, "phase", "backend", "check_passed", "completed") == [
        ("research", "cmd", None, False),
        ("media", "cmd", None, False),
        ("decision", "council", None, False),
        ("reasoning", "cmd", False, False),
        ("autonomous", "cmd", True, True),
    ]


def test_a_loop_stores_its_state(loop):
    state = loop.trial.json("loop-state.json")
    assert (state["loop_id"], state["task"]) == ("fix", loop.goal)
    assert (state["status"], state["iterations"]) == ("completed", 5)


def test_notes_last_from_one_iteration_to_the_next(loop):
    assert loop.trial.text("iterations/2/output.log") == "my notes say it subtracts\n"


def test_a_councils_decision_reaches_the_next_prompt_and_the_notes(loop):
    assert loop.trial.json("iterations/3/iteration.json")["council"]["consensus_score"] == 0.67
    assert "Use plus." in loop.trial.text("iterations/4/prompt.md")
    assert "Use plus." in loop.trial.text("agent/decision-3.md")


def test_the_prompt_names_only_the_library_files_that_exist(loop):
    prompt = loop.trial.text("iterations/1/prompt.md")
    assert ".claude/library/catalog.json lists components. Reuse" in prompt
    assert "LIBRARY-PATTERNS" not in prompt


def test_a_loop_returns_a_patch_and_leaves_the_repository_alone(loop):
    assert "loop.patch (calc.py)" in loop.stdout
    assert "+    return a + b" in loop.trial.text("loop.patch")
    assert (loop.repo / "calc.py").read_text() == BROKEN_ADD


def test_a_loop_is_not_stored_among_benchmark_runs(loop):
    assert not (loop.airlock.folder / ".eval/results").exists()


def test_repro_opens_an_earlier_iteration(loop):
    done = loop.airlock("repro", loop.trial.folder, "--iteration", 4, "--shell", "--", "cat", "calc.py")
    assert "a - b" in done.stdout


def test_an_interrupted_loop_goes_on_from_its_last_checkpoint_and_applies_its_patch(airlock, repo):
    agent = f"""echo $AIRLOCK_ITERATION >> .agent/count; case $AIRLOCK_ITERATION in
        1) {FIX_ADD} ;;
        2) [ "$HANG" = no ] || {{ touch half-done; echo hanging; sleep 600; }}
           cp .agent/count .; echo DONE ;;
    esac"""
    command = ("loop", "Fix add()", "--repo", repo, "--agent-cmd", agent, "--apply", "--env", "HANG")
    process = airlock.start(*command, env={"HANG": "yes"})
    logs = ".eval/loops/*/latest/iterations/2/output.log"
    (log,) = wait_for(lambda: [file for file in airlock.folder.glob(logs) if file.read_text()])
    assert "is running" in airlock(*command, env={"HANG": "no"}, code=2).stderr
    process.send_signal(signal.SIGINT)
    stderr = process.communicate()[1]
    assert (process.returncode, "airlock loop" in stderr, "airlock resume" in stderr) == (130, True, False)
    assert Trial(log.parents[2]).json("loop-state.json")["status"] == "interrupted"
    assert (repo / "calc.py").read_text() == BROKEN_ADD

    handover = airlock.json(*command, env={"HANG": "no"})
    assert (handover["state"]["iterations"], handover["applied"]) == (2, True)
    assert {path.name: path.read_text() for path in repo.iterdir()} == {
        "calc.py": FIXED_ADD,
        "count": "1\n2\n",
    }


def test_running_out_is_no_success_and_applies_nothing(airlock, repo):
    flags = ("--repo", repo, "--agent-cmd", f"{FIX_ADD}; cat", "--apply", "--id", "echo")
    done = airlock("loop", "Fix add(), then say:\nDONE", *flags, env={"MAX_ITERATIONS": "2"}, code=1)
    assert "ran out of iterations after 2 iterations" in done.stdout
    assert record(airlock, "echo").json("loop-state.json")["status"] == "max_iterations_reached"
    assert (repo / "calc.py").read_text() == BROKEN_ADD


@pytest.fixture(scope="module")
def benchmark_trials(new_airlock):
    """Runs the loop as a benchmark's agent, in four trials that each end in another way."""
    airlock = new_airlock()
    agent = f"""case $AIRLOCK_TRIAL-$AIRLOCK_ITERATION in
        1-3) {FIX_ADD} ;;
        1-*) date +%N > work ;;
        2-*) cat ;;
        3-*) echo DONE ;;
        4-*) echo DONE; exit 3 ;;
    esac"""
    table = {"default": {"name": "all", "backend": "own.yaml"}}
    write_files(
        airlock.folder, {"own.yaml": yaml.safe_dump({"command": agent}), "t.yaml": yaml.safe_dump(table)}
    )
    task = airlock.add_task(prompt="Fix add() in calc.py. Then say <promise>DONE</promise>")
    flags = ("--agent", "multimodel", "--phases", "t.yaml", "--max-iterations", 3, "--stall-after", 2)
    airlock("run", task, *flags, "--trials", 4, code=1)
    return dict(zip(("runs-out", "stalls", "claims-success", "crashes"), airlock.trials(), strict=True))


@pytest.mark.parametrize(
    ("name", "status", "stop", "loop_status", "iterations"),
    [
        ("runs-out", "pass", "iterations", "max_iterations_reached", 3),
        ("stalls", "fail", "exited", "stalled", 2),
        # The hidden grader never makes a loop go on.
        ("claims-success", "fail", "exited", "completed", 1),
        ("crashes", "fail", "crashed", "stalled", 2),
    ],
)
def test_a_benchmark_records_how_its_loop_ended(
    benchmark_trials, name, status, stop, loop_status, iterations
):
    trial = benchmark_trials[name]
    assert (trial["status"], trial["stop"]) == (status, stop)
    assert trial.json("loop-state.json")["status"] == loop_status
    assert trial.json("metrics.json")["iterations"] == iterations
    assert ("false_completion" in trial["flags"]) == (name == "claims-success")


def test_repro_grades_an_earlier_iteration(airlock, benchmark_trials):
    found = airlock.json("repro", benchmark_trials["runs-out"].folder, "--iteration", 2, code=1)
    assert found["now"]["status"] == "fail"


def test_a_loop_applies_the_real_bytes_and_stores_no_patch_that_holds_a_secret(airlock, repo):
    write_files(repo, {"db.py": "URL = 'postgresql://db'\n"})
    agent = "echo \"PORT = 5432\" >> db.py; echo $DB_PASSWORD''ql > dialect; "
    agent += "gzip -k dialect; echo $AIRLOCK_PROMISE"
    flags = (
        "--repo",
        repo,
        "--agent-cmd",
        agent,
        "--env=DB_PASSWORD",
        "--check",
        "grep -q $DB_PASSWORD dialect",
    )
    env, edited = {"DB_PASSWORD": "postgres"}, "URL = 'postgresql://db'\nPORT = 5432\n"
    done = airlock("loop", "Add the port.", "port", *flags, "--apply", env=env)
    assert ((repo / "db.py").read_text(), (repo / "dialect").read_text()) == (edited, "postgresql\n")
    assert gzip.decompress((repo / "dialect.gz").read_bytes()) == b"postgresql\n"
    assert "not stored, as it holds a secret" in done.stdout
    assert files_holding(airlock.folder / ".eval", "postgres") == []
    other = write_files(airlock.folder / "other", {"db.py": "URL = 'postgresql://db'\n"})
    airlock("repro", record(airlock, "port").folder, "--apply", other, env=env)
    assert (other / "db.py").read_text() == edited


@pytest.mark.parametrize("ignore_rules", ["build/\n", ""])
def test_a_loop_that_passes_the_disk_limit_keeps_its_patch(airlock, repo, ignore_rules):
    write_files(repo, {".gitignore": ignore_rules})
    agent = f"{FIX_ADD}; mkdir build; yes | head -c 30M > build/big; echo $AIRLOCK_PROMISE"
    done = airlock("loop", "Fix add.", "big", "--repo", repo, "--agent-cmd", agent, "--disk=20M", code=1)
    assert "left out for the disk limit: build" in done.stdout and "over the disk limit" in done.stdout
    assert "+    return a + b" in record(airlock, "big").text("loop.patch")


def test_a_new_file_in_a_tracked_folder_of_notes_is_applied_and_other_notes_are_named(airlock, repo):
    write_files(repo, {".agent/rules/old.md": "old\n"})
    subprocess.run("git init -q && git add .", shell=True, cwd=repo, check=True)
    agent = "cd .agent; mkdir rules; echo new | tee rules/new.md rules/old.md plan.md; echo $AIRLOCK_PROMISE"
    done = airlock("loop", "Add a rule.", "--repo", repo, "--agent-cmd", agent, "--apply")
    assert {path.name: path.read_text() for path in repo.rglob("*.md")} == {
        "new.md": "new\n",
        "old.md": "old\n",
    }
    assert "not in the patch: .agent/plan.md, .agent/rules/old.md" in done.stdout


@pytest.mark.parametrize("key", ["cost", "max-cost"])
def test_a_loop_takes_the_projects_cost_limit(airlock, repo, key):
    write_files(airlock.folder, {"airlock.yaml": f"{key}: 1"})
    done = airlock("loop", "Fix add.", "--repo", repo, "--agent-cmd=true", "--network=open", code=2)
    assert "The cost limit cannot be enforced" in done.stderr and f"--{key} none" in done.stderr


def test_a_written_out_secret_that_the_check_prints_is_not_cached(airlock, repo):
    flags = ("--agent-cmd", "touch done; echo $AIRLOCK_PROMISE", "--check", "echo $API_KEY; test -f done")
    cache = {"AIRLOCK_CACHE": str(airlock.folder / "cache")}
    airlock("loop", "Finish.", "--repo", repo, *flags, "--env=API_KEY=made-up-91c4e7", env=cache)
    assert files_holding(airlock.folder, "91c4e7") == []
