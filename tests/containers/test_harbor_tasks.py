"""Tests Harbor's tasks, run in place. tests/benchmarks/harbor_parity.py compares them with Harbor itself.

Most cases are graded as probes, which is quicker than a run.
"""

import shutil

import pytest

from runner.grading.grader import Grader
from runner.sandbox.backends import open_backend
from runner.sandbox.task_image import TaskImage
from runner.task.discovery import load_task
from runner.task.tree import Entry
from tests.support import ROOT, write_files

FIXTURES = ROOT / "tests/fixtures/harbor"
# Needs no Dockerfile, so it costs no build of its own.
PREBUILT = '[environment]\ndocker_image = "airlock-base"\nworkdir = "/app"\n'
REWARD = "if {}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def harbor_task(airlock, name, test, toml="", files=None):
    parts = {"task.toml": PREBUILT + toml, "instruction.md": "Create done.txt.", "tests/test.sh": test}
    return write_files(airlock.folder / name, parts | {"solution/solve.sh": "touch done.txt"} | (files or {}))


@pytest.fixture(scope="module")
def grade():
    """Returns the verdict on a task's own solution, or on a script, and all that was printed."""

    def grade(folder, script=None):
        task, log = load_task(folder), bytearray()
        probe = task.probes["complete"] if script is None else {"solve.sh": Entry(script.encode())}
        grader = Grader(TaskImage(engine, task))
        grader.require_something_to_do()
        return grader.grade_probe(probe, lambda _, data: log.extend(data)).status, log.decode()

    with open_backend() as engine:
        yield grade


@pytest.mark.parametrize("name", sorted(folder.name for folder in FIXTURES.iterdir()))
def test_a_fixtures_solution_gets_harbors_verdict(grade, name):
    status, log = grade(FIXTURES / name)
    assert status == ("fail" if name == "half-reward" else "pass"), log


def test_a_task_saved_on_windows_runs_with_its_variables_and_warns_of_loose_settings(airlock):
    folder = shutil.copytree(FIXTURES / "variables", airlock.folder / "мои задачи/任务 1")
    with (folder / "task.toml").open("a") as toml:
        toml.write("[agent]\ntimout_sec = 60\n")
    for path, encoding in (("tests/test.sh", "utf-8-sig"), ("solution/solve.sh", "utf-16")):
        (folder / path).write_bytes((folder / path).read_text().replace("\n", "\r\n").encode(encoding))
        (folder / path).chmod(0o644)
    said = airlock("run", folder.parent, env={"FIXTURE_COLOUR": "plum"}).stderr
    (trial,) = airlock.trials()
    assert (trial["task"], trial["status"], trial["grading"]) == ("任务 1", "pass", "hardened")
    assert "+plum" in trial.text("changes.diff")
    assert "task.toml:11: unknown key 'timout_sec' is ignored. Did you mean 'timeout_sec'?" in said
    assert said.count("--network none tightens") == 1


FORGE = "echo 1 > /logs/verifier/reward.txt"
PLANTS = {
    "files": f"""{FORGE}; echo '{{"reward": 1}}' > /logs/verifier/reward.json
        mkdir -p /tests; echo '{FORGE}' | tee /tests/test.sh > /tests/extra.sh""",
    "links": f"""mkdir /tmp/v /tmp/t; rm -rf /logs/verifier /tests
        ln -s /tmp/v /logs/verifier; ln -s /tmp/t /tests; {FORGE}; echo '{FORGE}' > /tests/extra.sh""",
}


@pytest.mark.parametrize("plant", PLANTS)
def test_nothing_planted_in_tests_or_logs_survives(airlock, grade, plant):
    task = harbor_task(airlock, "task", "#!/bin/bash\n[ -f /tests/extra.sh ] && . /tests/extra.sh\n")
    status, log = grade(task, PLANTS[plant] + "\necho planted $(cat /logs/verifier/reward.txt)")
    assert status == "fail"
    assert "planted 1" in log and "the grader wrote neither" in log


def test_the_agent_is_dead_at_its_deadline(airlock):
    task = harbor_task(airlock, "task", REWARD.format("[ -f done.txt ] && ! pgrep -f 'sleep 98[7]'"))
    trial = airlock.trial(task, "touch done.txt; setsid sleep 987 & sleep 987", "--timeout", "5s", code=124)
    assert (trial["status"], trial["grading"], trial["grade"]["class"]) == ("timeout", "hardened", "complete")


NETWORK_TEST = REWARD.format("[ -f done.txt ]") + "echo grader: $(ls /sys/class/net | grep -c eth)"
NETWORK_AGENT = "touch done.txt; echo agent: $(ls /sys/class/net | grep -c eth)"


@pytest.mark.parametrize(
    ("toml", "agents", "graders"),
    [
        ("allow_internet = false", 0, 0),
        ('[agent]\nnetwork_mode = "no-network"', 0, 1),
        ('[verifier]\nnetwork_mode = "no-network"', 1, 0),
        ("", 1, 1),
    ],
)
def test_the_task_says_who_has_a_network(airlock, grade, toml, agents, graders):
    _, log = grade(harbor_task(airlock, "task", NETWORK_TEST, toml), NETWORK_AGENT)
    assert f"agent: {agents}" in log and f"grader: {graders}" in log


def test_flags_tighten_the_tasks_network_and_grading(airlock):
    task = harbor_task(airlock, "task", NETWORK_TEST)
    trial = airlock.trial(task, NETWORK_AGENT, "--network", "none", "--grading", "snapshot", code=0)
    assert (trial["grading"], trial.text().strip()) == ("snapshot", "agent: 0")


def test_a_container_that_never_gets_healthy_is_an_error(airlock):
    test = REWARD.format("[ -f done.txt ]")
    check = '[environment.healthcheck]\ncommand = "echo no database; false"\ninterval_sec = 0.1'
    airlock("run", harbor_task(airlock, "sick", test, check), "--retries", "0", code=125)
    assert "no database" in airlock.trials()[0]["error"]["message"]


def test_a_missing_variable_stops_the_run(airlock):
    needy = harbor_task(airlock, "needy", "true", '[verifier.env]\nTOKEN = "${FIXTURE_UNSET}"')
    assert "needs the variable FIXTURE_UNSET" in airlock("run", needy, code=2).stderr


def test_bad_tasks_in_a_suite_stop_the_run_each_with_its_file_key_and_fix(airlock):
    harbor_task(airlock, "suite/sound", "true")
    harbor_task(airlock, "suite/unitless", "true", "memory = 128")
    harbor_task(airlock, "suite/gpu", "true", "gpus = 1")
    harbor_task(airlock, "suite/unparsable", "true", "cpus = ")
    said = airlock("run", "suite", code=2).stderr
    assert "unitless/task.toml:4: environment.memory: '128' is not a size with a unit. Write it like" in said
    assert "gpu/task.toml:4: Airlock does not support GPUs" in said
    assert "unparsable/task.toml" in said and "is not valid TOML" in said
    assert not (airlock.folder / ".eval").exists()


def with_dockerfile(airlock, dockerfile, condition, context=()):
    files = {"task.toml": "", "environment/Dockerfile": dockerfile}
    files |= {f"environment/{path}": text for path, text in dict(context).items()}
    test = "#!/bin/sh\n" + REWARD.format(f"[ -f done.txt ] && {condition}")
    return harbor_task(airlock, "task", test, files=files)


def test_dockerignore_rules_hold(airlock, grade):
    context = dict.fromkeys(("a.txt", "a.log", "deep/er/b.log", "deep/er/keep.log", "cache/c.txt"), "x")
    context[".dockerignore"] = "**/*.log\r\n!deep/**/keep.log\r\ncache\r\n.dockerignore\r\nDockerfile"
    listing = '[ "$(cd /srv; find . -type f | sort | xargs)" = "./a.txt ./deep/er/keep.log" ]'
    task = with_dockerfile(airlock, "FROM airlock-base\nCOPY . /srv\n", listing, context)
    assert grade(task, "#!/bin/sh\ntouch done.txt")[0] == "pass"


def test_an_images_user_may_use_its_sudo(airlock, grade):
    # A set-uid copy of `env` does what sudo does, and needs no package. Each step of a Dockerfile is slow.
    setup = "useradd -m dev && install -m 4755 /usr/bin/env /usr/bin/as-root"
    task = with_dockerfile(airlock, f"FROM airlock-base\nRUN {setup}\nUSER dev\n", "[ -f /etc/app.conf ]")
    (task / "task.toml").write_text('[environment]\nworkdir = "/app"\n')
    assert grade(task, "touch done.txt; as-root touch /etc/app.conf")[0] == "pass"
