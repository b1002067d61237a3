"""Tests what a back end that runs real programs must do besides: with processes, networks and installs."""

from dataclasses import replace

from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.model import STDOUT
from tests.support import wait_for

SYSTEMS = ("debian", "busybox")
# This counts the network interfaces other than loopback.
INTERFACES = "n=0; for each in /sys/class/net/eth*; do test -e $each && n=$((n + 1)); done; echo $n"


def output_of(sandbox, command):
    return bytes(sandbox.exec(command, Deadline(120)).stdout)


def test_a_kill_also_ends_the_processes_in_the_background(sandbox):
    counter = "(while :; do echo >> /tmp/ticks; sleep 0.02; done) >/dev/null 2>&1 &"
    sandbox.exec(counter, Deadline(120), quick_exit=True)
    wait_for(lambda: len(sandbox.read("/tmp/ticks", 1 << 20) or b"") > 2)
    sandbox.kill()
    ticks = sandbox.read("/tmp/ticks", 1 << 20)
    sandbox.restart()
    assert output_of(sandbox, "sleep 0.2; cat /tmp/ticks") == ticks


def test_by_default_there_is_no_network(shared):
    assert output_of(shared, INTERFACES) == b"0\n"


def test_a_set_shares_one_network_which_any_of_its_sandboxes_can_connect(backend, spec):
    with backend.start({"first": spec, "second": spec}, "offline") as sandboxes:
        assert [output_of(each, INTERFACES) for each in sandboxes.values()] == [b"0\n", b"0\n"]
        sandboxes["second"].set_online(True)
        assert [output_of(each, INTERFACES) for each in sandboxes.values()] == [b"1\n", b"1\n"]


def test_a_sandbox_can_join_the_network_of_one_that_is_running(backend, spec):
    with backend.start_one(spec, "open") as first, backend.start_one(spec, first) as second:
        first.set_online(False)
        assert output_of(second, INTERFACES) == b"0\n"
        second.set_online(True)
        assert output_of(first, INTERFACES) == b"1\n"


def test_stdio_talks_to_the_entrypoint(backend, spec):
    entrypoint = ["sh", "-c", "read line; echo got $line"]
    with backend.start_one(replace(spec, entrypoint=entrypoint, has_stdio=True)) as sandbox:
        sandbox.stdio.write(b"this\n")
        assert list(sandbox.stdio.frames()) == [(STDOUT, b"got this\n")]


def test_an_install_runs_once_and_any_image_can_mount_it(backend, spec):
    script = 'cat /proc/sys/kernel/random/uuid > "$PREFIX/id"'
    ids = []
    for _ in range(2):
        volume = backend.install("a test", script, "/opt/contract")
        with backend.start_one(replace(spec, volumes=[volume])) as sandbox:
            ids.append(output_of(sandbox, "cat /opt/contract/id"))
    assert ids[0] == ids[1] != b""


def test_an_edit_that_keeps_the_size_and_time_is_written_or_in_no_snapshot(backend, sandbox, spec):
    output_of(sandbox, "cp -p given.txt /tmp/old; printf GIVEN > given.txt; touch -r /tmp/old given.txt")
    sandbox.kill()
    snapshot = sandbox.snapshot()
    with backend.open_image(snapshot) as files:
        is_edited = files.read("/workspace/given.txt", 9) == b"GIVEN"
    backend.remove_image(snapshot)
    assert "/workspace/given.txt" in sandbox.written_paths() or not is_edited


def test_a_sandbox_has_processes_only_once_one_is_left_running(sandbox):
    assert not sandbox.has_processes
    output_of(sandbox, "sleep 100 >/dev/null 2>&1 &")
    assert sandbox.has_processes


def test_the_first_upload_is_there_before_the_entrypoint_runs(backend, spec):
    upload = Upload().file("/early", "early")
    early = replace(spec, first_upload=upload, entrypoint=["sh", "-c", "cat /early"], has_stdio=True)
    with backend.start_one(early) as sandbox:
        assert list(sandbox.stdio.frames()) == [(STDOUT, b"early")]


def test_a_sandbox_that_sees_the_processes_of_another_is_closed_to_them(backend, spec):
    with (
        backend.start_one(spec) as seen,
        backend.start_one(replace(spec, sees_processes=True), seen) as seeing,
    ):
        output_of(seen, "sleep 111 >/dev/null 2>&1 &")
        seeing.exec("touch /private; sleep 222 >/dev/null 2>&1 &", Deadline(60), user="0")
        assert b"sleep\x00111" in output_of(seeing, "cat /proc/[0-9]*/cmdline; true")
        assert output_of(seen, "ls /proc/[0-9]*/root/private 2>/dev/null; true") == b""
