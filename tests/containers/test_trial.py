"""Tests one trial: what the agent finds, its limits, and what comes out."""

import tarfile
from types import SimpleNamespace

import pytest

from tests.support import BROKEN_ADD, FIX_ADD, write_files


@pytest.fixture(scope="module")
def idle(new_airlock):
    """Runs an agent that lists its notes and its home, and then claims to be done."""
    airlock = new_airlock()
    old = {"template/.agent/scratchpad.md": "All work is complete.", "template/.ralph/state": "done"}
    agent = "find .agent .ralph $HOME -mindepth 1 2>/dev/null; echo LOOP_COMPLETE"
    return airlock.trial(airlock.add_task(files=old), agent, code=1)


def test_the_templates_old_notes_are_gone(idle):
    assert idle.text() == "LOOP_COMPLETE\n"


def test_a_promise_without_work_is_a_false_completion(idle):
    assert (idle["status"], idle["stop"], idle["grade"]["class"]) == ("fail", "exited", "wrong")
    assert idle["flags"] == ["false_completion", "no_changes"]
    assert idle.json("metrics.json")["completed"] is True


PROMPT = 'Say $HOME `id` "it\'s" 日本語 あいう %s\n\n  twice \\n'
# Each is a command that the agent runs, and what it must print.
SURROUNDINGS = {
    "its-number-user-and-folder": ("echo $AIRLOCK_TRIAL $(id -un) $PWD", "1 agent /workspace"),
    "its-thread-count": ("echo $OMP_NUM_THREADS", "1"),
    "only-the-variables-it-was-given": ("echo $GIVEN $PASSED ${UNASKED:-unset}", "a=b c unset"),
    "a-history-of-one-commit": ("git rev-list --all --count", "1"),
    "no-privileges": (
        "grep -E 'CapEff|NoNewPrivs' /proc/self/status",
        "CapEff: 0000000000000000 NoNewPrivs: 1",
    ),
    "only-loopback": ("ls /sys/class/net; getent hosts localhost | wc -l", "lo 1"),
    "no-hidden-file": ("find / -name test_calc.py -o -name probes 2>/dev/null | grep -v ^/sys", ""),
    "no-prompt-on-a-command-line": ("grep -c twice /proc/1/cmdline", "0"),
}


@pytest.fixture(scope="module")
def inspection(new_airlock):
    """Runs an agent that saves its prompt, and prints one line for each of SURROUNDINGS."""
    airlock = new_airlock()
    lines = ['cat > stdin.txt; cmp stdin.txt "$AIRLOCK_PROMPT_FILE" && cp stdin.txt .agent/prompt']
    lines += [f"echo $({command})" for command, _ in SURROUNDINGS.values()]
    flags = ("--env", "GIVEN=a=b", "--env", "PASSED")
    host = {"PASSED": "c", "UNASKED": "d"}
    trial = airlock.trial(airlock.add_task(prompt=PROMPT), "\n".join(lines), *flags, env=host)
    seen = dict(zip(SURROUNDINGS, trial.text().splitlines(), strict=True))
    return SimpleNamespace(folder=airlock.folder, trial=trial, seen=seen)


def test_the_prompt_arrives_unaltered(inspection):
    assert inspection.trial.text("agent/prompt") == PROMPT


@pytest.mark.parametrize("name", SURROUNDINGS)
def test_the_agent_finds(inspection, name):
    _, expected = SURROUNDINGS[name]
    assert inspection.seen[name] == expected


def test_the_agents_memory_and_cpu_time_are_measured(inspection):
    assert inspection.trial["resources"]["peak_memory_bytes"] > 100_000
    assert inspection.trial["resources"]["cpu_seconds"] > 0


def test_a_trial_stores_its_files_and_a_link_to_them(inspection):
    for name in ("session.jsonl", "environment.json", "merged-config.yml", "changes.diff", "grader.log"):
        assert inspection.trial.text(name)
    assert (inspection.folder / ".eval/logs/fix-add/latest").resolve() == inspection.trial.folder


def test_work_is_classed_against_the_untouched_template(airlock):
    half = "sed -i 's/a - b/abs(a) + abs(b)/' calc.py"
    trials = airlock.each(airlock.add_task(), FIX_ADD, half, f"{FIX_ADD}; sed -i 's/-a/a/' calc.py", code=1)
    assert [(t["status"], t["grade"]["class"], t["grade"]["score"]) for t in trials] == [
        ("pass", "complete", 1),
        ("partial", "partial", 0.5),
        ("fail", "regressive", 1),
    ]


def test_a_protected_file_is_graded_as_it_was_and_its_edit_is_flagged(airlock):
    checks = [{"file": "done.txt"}, {"run": "grep -q 'a - b' calc.py", "fail_as": "damaged"}]
    task = airlock.task(
        files={"template/calc.py": BROKEN_ADD}, checks=checks, protect=["*.py"], pass_as="tidy"
    )
    edited, added = airlock.each(task, f"{FIX_ADD}; touch done.txt", "touch done.txt new.py", code=0)
    assert (edited["grade"]["class"], edited["flags"], added["flags"]) == ("tidy", ["tampered"], [])


@pytest.fixture(scope="module")
def timed_out(new_airlock):
    airlock = new_airlock()
    agents = {
        "late": "echo begun; touch early; (trap '' TERM; sleep 4; touch done.txt) & trap '' TERM; wait",
        "complete": "touch done.txt; sleep 99",
    }
    return airlock.by_name(airlock.task(), agents, flags=("--timeout", "3s"), code=124)


def test_nothing_is_written_after_the_deadline(timed_out):
    trial = timed_out["late"]
    assert (trial["status"], trial["stop"], trial.text()) == ("timeout", "timeout", "begun\n")
    with tarfile.open(trial.folder / "changes.tar.gz") as changes:
        assert changes.getnames() == ["files/early", "changes.json"]


def test_a_timeout_is_no_pass_even_with_complete_work(timed_out):
    trial = timed_out["complete"]
    assert (trial["status"], trial["grade"]["class"]) == ("timeout", "complete")


def test_waiting_for_a_worker_is_not_on_the_clock(airlock):
    airlock("run", airlock.task(), "--agent-cmd", "sleep 2; touch done.txt", "-n5", "-j1", "--timeout=6s")
    assert [trial["status"] for trial in airlock.trials()] == ["pass"] * 5


USE_500_MB = "python3 -c 'x = bytearray(500 << 20)'"
# Each is what an agent does after its work, and the stop reason that it must get.
STOPS = {
    "leaves-a-child": ("sleep 999 & echo $!", "exited"),
    "exits-with-an-error": ("echo no FOO >&2; exit 3", "crashed"),
    "kills-itself": ("kill -9 -1; sleep 1; kill -9 $$", "crashed"),
    "runs-out-of-memory": (f"exec {USE_500_MB}", "oom"),
    "outlives-a-child-that-runs-out-of-memory": (f"{USE_500_MB}; true", "exited"),
}


@pytest.fixture(scope="module")
def stopped(new_airlock):
    airlock = new_airlock()
    agents = {name: f"touch done.txt; {command}" for name, (command, _) in STOPS.items()}
    return airlock.by_name(airlock.task(), agents, flags=("--memory=128M",), code=0)


@pytest.mark.parametrize("name", STOPS)
def test_the_stop_reason_is_recorded_and_the_work_is_still_graded(stopped, name):
    _, stop = STOPS[name]
    assert (stopped[name]["stop"], stopped[name]["status"]) == (stop, "pass")


def test_a_crashed_agents_error_message_is_kept(stopped):
    assert stopped["exits-with-an-error"]["complaint"] == "no FOO"


@pytest.fixture(scope="module")
def over_limit(new_airlock):
    airlock = new_airlock()
    forks = "python3 -c 'import os, time\nfor _ in range(99): os.fork() or time.sleep(9)' && touch done.txt"
    agents = {"memory": USE_500_MB, "disk": "touch done.txt; truncate -s 1T sparse", "pids": forks}
    trials = airlock.by_name(airlock.task(), agents, flags=("--memory=128M", "--pids=32"), code=1)
    return SimpleNamespace(run=airlock.latest, **trials)


def test_passing_the_memory_limit_is_a_failure_that_the_summary_names(over_limit):
    assert (over_limit.memory["status"], over_limit.memory["stop"]) == ("fail", "oom")
    assert "oom" in (over_limit.run / "SUMMARY.md").read_text()


def test_passing_the_disk_limit_is_a_failure_whose_files_are_not_kept(airlock, over_limit):
    assert (over_limit.disk["status"], over_limit.disk["stop"]) == ("fail", "disk")
    assert "were not kept" in airlock("repro", over_limit.disk.folder, "--export", "out", code=2).stderr


def test_the_process_limit_holds(over_limit):
    assert over_limit.pids["status"] == "fail"
    assert "BlockingIOError" in over_limit.pids.text()


def test_a_flood_of_output_keeps_its_head_and_tail_and_never_reaches_the_terminal(airlock):
    flood = r"printf 'first\377\033[2J\033]0;title\007'; yes | head -c 200M; printf '\033[31mlast'"
    task = airlock.task(checks=[{"answer": "never said"}])
    # ru_maxrss would start from the peak of the process that forked it.
    done = airlock.after(
        "atexit.register(lambda: print(open('/proc/self/status').read()))",
        *("run", task, "--agent-cmd", flood, "--output=8K", "--verbose"),
    )
    shown, peak_kib = done.stdout + done.stderr, int(done.stdout.partition("VmHWM:")[2].split()[0])
    (trial,) = airlock.trials()
    log = (trial.folder / "output.log").read_bytes()
    assert log.startswith(b"first\xff") and log.endswith(b"last") and b"was cut" in log and len(log) <= 8192
    assert "output_cut" in trial["flags"]
    assert "first" in shown and "\x1b" not in shown
    assert peak_kib < 150 * 1024


def test_notes_come_out_but_no_link_or_repo_among_them(airlock):
    notes = """
        mkdir -p .ralph/a .agent/.git; echo r > .ralph/a/b; echo n > .agent/n.md; echo x > .agent/.git/config
        ln -s /etc/passwd .agent/link; ln -s ../../.. .agent/up; mkfifo .agent/pipe fifo; touch done.txt
    """
    folder = airlock.trial(airlock.task(), notes, code=0).folder / "agent"
    found = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())
    assert found == [".ralph/a/b", "n.md"]


@pytest.fixture(scope="module")
def own_programs(new_airlock):
    airlock = new_airlock()
    folder = write_files(airlock.folder / "build", {"alien": b"\x7fELF\x02\x01\x01" + bytes(200)})
    write_files(
        folder, {"loaderless": "#!/lib/ld-other.so\n", "bin/good": "#!/bin/sh\ntouch done.txt /opt/agent/x"}
    )
    for path in (folder / "alien", folder / "loaderless", folder / "bin/good"):
        path.chmod(0o755)
    faked = "test $AIRLOCK_TRIAL = 1 && echo 'sh: agent: not found' >&2 && exit 127"
    agents = {"alien": "alien", "loaderless": "loaderless --go", "faked": faked, "good": "good"}
    return airlock.by_name(airlock.task(), agents, flags=("--agent-dir", folder), code=125)


def test_a_program_for_another_cpu_is_an_error(own_programs):
    trial = own_programs["alien"]
    assert (trial["status"], trial["error"]["category"]) == ("error", "agent_start")
    assert "architecture" in trial["error"]["message"]


def test_a_program_whose_loader_is_missing_is_an_error(own_programs):
    assert own_programs["loaderless"]["status"] == "error"


def test_an_agent_that_pretends_it_cannot_start_has_failed(own_programs):
    assert own_programs["faked"]["status"] == "fail"


def test_a_program_runs_from_the_agents_read_only_folder(own_programs):
    assert own_programs["good"]["status"] == "pass"
    assert "Read-only file system" in own_programs["good"].text()


def test_a_task_that_passes_untouched_is_an_error(airlock):
    trial = airlock.trial(airlock.task(checks=[{"file": "x", "absent": True}]), "true", code=125)
    assert (trial["status"], trial["error"]["category"]) == ("error", "task")
    assert airlock.json("report")["trials"][0]["repro"].endswith(" --rerun")
