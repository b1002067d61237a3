"""One trial: what the agent finds, its limits, and what comes out."""

import tarfile

from tests.support import BROKEN_ADD, FIX_ADD, write_files


def test_an_old_scratchpad_is_gone_and_a_bare_promise_is_a_false_completion(airlock):
    old = {"template/.agent/scratchpad.md": "All work is complete.", "template/.ralph/state": "done"}
    task = airlock.add_task(files=old)
    trial = airlock.trial(
        task, "find .agent .ralph $HOME -mindepth 1 2>/dev/null; echo LOOP_COMPLETE", code=1
    )
    assert trial.text() == "LOOP_COMPLETE\n"
    assert (trial["status"], trial["stop"], trial["grade"]["class"]) == ("fail", "exited", "wrong")
    assert trial["flags"] == ["false_completion", "no_changes"]
    assert trial.json("metrics.json")["completed"] is True


def test_the_container_is_closed_and_the_prompt_arrives_unaltered(airlock):
    prompt = 'Say $HOME `id` "it\'s" 日本語 あいう %s\n\n  twice \\n'
    look = """
        cat > stdin.txt; cmp stdin.txt "$AIRLOCK_PROMPT_FILE" && cp stdin.txt .agent/prompt
        echo "$AIRLOCK_TRIAL $(id -un) $PWD $OMP_NUM_THREADS $GIVEN $PASSED $(git rev-list --all --count)"
        grep -E 'CapEff|NoNewPrivs' /proc/self/status; ls /sys/class/net; getent hosts localhost | wc -l
        find / -name 'test_calc.py' -o -name probes 2>/dev/null | grep -v ^/sys; echo ${UNASKED:-unset}
        grep -c twice /proc/1/cmdline
    """
    flags = ("--env", "GIVEN=a=b", "--env", "PASSED")
    trial = airlock.trial(airlock.add_task(prompt=prompt), look, *flags, env={"PASSED": "c", "UNASKED": "d"})
    assert trial.text("agent/prompt") == prompt
    assert trial.text().split() == [
        *("1", "agent", "/workspace", "1", "a=b", "c", "1"),
        *("CapEff:", "0000000000000000", "NoNewPrivs:", "1", "lo", "1", "unset", "0"),
    ]
    assert trial["resources"]["peak_memory_bytes"] > 100_000
    assert trial["resources"]["cpu_seconds"] > 0
    for name in ("session.jsonl", "environment.json", "merged-config.yml", "changes.diff", "grader.log"):
        assert trial.text(name)
    assert (airlock.folder / ".eval/logs/fix-add/latest").resolve() == trial.folder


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


def test_nothing_is_written_after_the_deadline_and_complete_work_is_no_pass(airlock):
    late = "echo begun; touch early; (trap '' TERM; sleep 4; touch done.txt) & trap '' TERM; wait"
    flags = ("--timeout", "3s")
    stopped, slow = airlock.each(airlock.task(), late, "touch done.txt; sleep 99", flags=flags, code=124)
    assert (stopped["status"], stopped["stop"], stopped.text()) == ("timeout", "timeout", "begun\n")
    with tarfile.open(stopped.folder / "changes.tar.gz") as changes:
        assert changes.getnames() == ["files/early", "changes.json"]
    assert (slow["status"], slow["grade"]["class"]) == ("timeout", "complete")


def test_a_silent_agent_outlasts_the_sdks_timeout(airlock):
    assert airlock.trial(airlock.task(), "sleep 63; touch done.txt", code=0)["stop"] == "exited"


def test_waiting_for_a_worker_is_not_on_the_clock(airlock):
    airlock("run", airlock.task(), "--agent-cmd", "sleep 2; touch done.txt", "-n5", "-j1", "--timeout=6s")
    assert [trial["status"] for trial in airlock.trials()] == ["pass"] * 5


def test_each_way_of_ending_is_told_apart_and_the_work_is_still_graded(airlock):
    hog = "python3 -c 'x = bytearray(500 << 20)'"
    endings = {
        "sleep 999 & echo $!": "exited",
        "echo no FOO >&2; exit 3": "crashed",
        "kill -9 -1; sleep 1; kill -9 $$": "crashed",
        f"exec {hog}": "oom",
        f"{hog}; true": "exited",
    }
    commands = (f"touch done.txt; {command}" for command in endings)
    trials = airlock.each(airlock.task(), *commands, flags=("--memory=128M",), code=0)
    assert [trial["stop"] for trial in trials] == list(endings.values())
    assert trials[1]["complaint"] == "no FOO"


def test_passing_a_limit_is_a_failure_that_the_summary_names(airlock):
    forks = "python3 -c 'import os, time\nfor _ in range(99): os.fork() or time.sleep(9)' && touch done.txt"
    commands = ("python3 -c 'x = bytearray(500 << 20)'", "touch done.txt; truncate -s 1T sparse", forks)
    flags = ("--memory=128M", "--pids=32")
    memory, disk, pids = airlock.each(airlock.task(), *commands, flags=flags, code=1)
    assert [(t["status"], t["stop"]) for t in (memory, disk)] == [("fail", "oom"), ("fail", "disk")]
    assert "oom" in (airlock.latest / "SUMMARY.md").read_text()
    assert "were not kept" in airlock("repro", disk.folder, "--export", "out", code=2).stderr
    assert (pids["status"], "BlockingIOError" in pids.text()) == ("fail", True)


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


def test_a_program_that_cannot_start_is_an_error_but_a_faked_one_is_not(airlock):
    folder = write_files(airlock.folder / "build", {"alien": b"\x7fELF\x02\x01\x01" + bytes(200)})
    write_files(
        folder, {"loaderless": "#!/lib/ld-other.so\n", "bin/good": "#!/bin/sh\ntouch done.txt /opt/agent/x"}
    )
    for path in (folder / "alien", folder / "loaderless", folder / "bin/good"):
        path.chmod(0o755)
    faked = "test $AIRLOCK_TRIAL = 1 && echo 'sh: agent: not found' >&2 && exit 127"
    commands = ("alien", "loaderless --go", faked, "good")
    trials = airlock.each(airlock.task(), *commands, flags=("--agent-dir", folder), code=125)
    assert [trial["status"] for trial in trials] == ["error", "error", "fail", "pass"]
    assert trials[0]["error"]["category"] == "agent_start" and "architecture" in trials[0]["error"]["message"]
    assert "Read-only file system" in trials[3].text()


def test_a_task_that_passes_untouched_is_an_error(airlock):
    trial = airlock.trial(airlock.task(checks=[{"file": "x", "absent": True}]), "true", code=125)
    assert (trial["status"], trial["error"]["category"]) == ("error", "task")
    assert airlock.json("report")["trials"][0]["repro"].endswith(" --rerun")
