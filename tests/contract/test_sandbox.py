"""Tests what every back end must do with commands, files, limits and images."""

import random
from dataclasses import replace

import pytest

from runner.errors import Fault, Interrupted
from runner.sandbox.archive import Upload
from runner.sandbox.clock import Deadline
from runner.sandbox.model import KEPT_BYTES, STDERR, STDOUT, Pipe, UploadRefused
from runner.task.tree import Entry

SYSTEMS = ("debian", "busybox", "memory")


def run(sandbox, command, **options):
    return sandbox.exec(command, Deadline(120), **options)


@pytest.mark.parametrize("quick_exit", [False, True])
def test_a_command_gives_its_exit_code_and_both_outputs(shared, quick_exit):
    done = run(shared, "echo out; echo err >&2; exit 3", quick_exit=quick_exit)
    assert (done.code, done.stdout, done.stderr) == (3, b"out\n", b"err\n")


def test_a_missing_program_exits_with_127(shared):
    assert run(shared, "no-such-program").code == 127


def test_a_sink_gets_all_output_and_the_result_only_its_end(shared):
    received = {STDOUT: 0, STDERR: 0}

    def count(channel, data):
        received[channel] += len(data)

    done = run(shared, f"head -c {2 * KEPT_BYTES} /dev/zero; echo e >&2", sink=count)
    assert received == {STDOUT: 2 * KEPT_BYTES, STDERR: 2}
    assert (len(done.stdout), done.stdout_is_whole) == (KEPT_BYTES, False)


def test_a_command_gets_the_user_folder_and_variables_of_the_spec(shared, case):
    uid = 0 if case[1] == "root" else 1000
    assert run(shared, "id -u; pwd; echo $OF_TASK").stdout.decode() == f"{uid}\n/workspace\n1\n"


def test_one_command_can_have_another_user_folder_and_variables(shared):
    done = run(shared, "id -u; pwd; echo $OF_TASK $NEW", user="0", workdir="/tmp", env={"NEW": "a b"})
    assert done.stdout == b"0\n/tmp\n1 a b\n"
    assert run(shared, "echo x$NEW").stdout == b"x\n"


def test_a_change_to_the_sandboxs_variables_reaches_later_commands(shared):
    shared.env["LATER"] = "yes"
    assert run(shared, "echo $LATER").stdout == b"yes\n"


def test_only_root_can_write_to_a_folder_of_roots(shared, case):
    assert (run(shared, "echo x > /airlock/probe").code == 0) == (case[1] == "root")


def test_binary_data_survives_an_upload_stdin_and_a_download(shared):
    data = random.Random(1).randbytes(300_000)
    shared.upload(Upload().entry("/tmp/in ü.bin", Entry(data)))
    run(shared, "cat > /tmp/out.bin", stdin="/tmp/in ü.bin")
    assert shared.read("/tmp/out.bin", len(data) + 1) == data


def test_a_pipe_is_a_commands_stdin_until_it_is_closed(shared):
    pipe = Pipe()
    pipe.write(b"one ")
    pipe.write(b"two")
    pipe.close()
    assert run(shared, "cat", stdin=pipe).stdout == b"one two"


def test_an_upload_keeps_owners_and_modes_and_a_download_names_from_its_folder_on(shared):
    shared.upload(Upload().tree("", {"tree/run.sh": Entry(b"x", executable=True)}, (7, 8)), "/tmp")
    found = {each.name: (each.uid, each.gid, each.mode & 0o7777) for each, _ in shared.download("/tmp/tree")}
    assert found == {"tree": (7, 8, 0o755), "tree/run.sh": (7, 8, 0o755)}


def test_a_link_is_reported_and_not_followed(shared):
    shared.upload(Upload().entry("/tmp/link", Entry(b"/workspace/given.txt", "link")))
    assert shared.stat("/tmp/link").linkname == "/workspace/given.txt"
    assert shared.read("/tmp/link", 100) is None


@pytest.mark.parametrize("path", ["/no/such/file", "/workspace/given.txt/below"])
def test_a_missing_path_gives_nothing(shared, path):
    assert (list(shared.download(path)), shared.stat(path), shared.read(path, 1)) == ([], None, None)


def test_a_name_that_is_too_long_is_refused_as_the_uploads_fault(shared):
    with pytest.raises(UploadRefused):
        shared.upload(Upload().file("/tmp/" + "n" * 300, ""))


def test_files_can_be_read_during_a_pause_and_commands_run_after_it(shared):
    shared.set_paused(True)
    content = shared.read("/workspace/given.txt", 100)
    shared.set_paused(False)
    assert (content, run(shared, "true").code) == (b"given", 0)


def test_the_files_and_volumes_of_a_spec_are_there_and_a_volume_is_read_only(backend, image, spec):
    volume = backend.create_volume({"a.txt": Entry(b"kept")}, "/opt/data", image.id, is_cached=False)
    with backend.start_one(replace(spec, volumes=[volume], files={"/airlock/p": "it's $x\n"})) as sandbox:
        assert run(sandbox, "echo lost > /opt/data/a.txt", user="0").code != 0
        assert run(sandbox, "cat /airlock/p /opt/data/a.txt").stdout == b"it's $x\nkept"
    backend.remove_volume(volume)


def test_a_passed_deadline_halts_the_sandbox_and_leaves_its_files_readable(sandbox):
    run(sandbox, "echo early > early.txt")
    done = sandbox.exec("sleep 600", Deadline(0.3))
    assert (done.code, sandbox.halted, sandbox.is_running) == (None, "timeout", False)
    assert sandbox.read("/workspace/early.txt", 100) == b"early\n"


def test_a_killed_sandbox_keeps_the_first_reason_and_runs_nothing_until_it_restarts(sandbox):
    sandbox.kill("budget")
    sandbox.kill("disk")
    assert (sandbox.halted, run(sandbox, "true").code) == ("budget", None)
    sandbox.restart()
    assert (sandbox.halted, run(sandbox, "true").code) == (None, 0)


def test_the_disk_limit_counts_what_commands_write_and_not_uploads(sandbox):
    limit = 1 << 20
    sandbox.upload(Upload().file("/tmp/uploaded", "x" * 2 * limit))
    assert sandbox.bytes_written(limit) <= limit
    sandbox.set_disk_limit(limit)
    run(sandbox, f"head -c {3 * limit} /dev/zero > /tmp/big; sleep 600")
    assert sandbox.halted == "disk"


def test_the_written_paths_are_those_that_were_added_edited_or_deleted(sandbox):
    run(sandbox, "echo new > new.txt; rm other.txt")
    written = sandbox.written_paths()
    names = ("new.txt", "given.txt", "other.txt")
    assert [f"/workspace/{name}" in written for name in names] == [True, False, True]


def test_a_snapshot_holds_the_changed_paths(backend, sandbox, spec):
    run(sandbox, "echo new > new.txt; echo edited > given.txt; rm other.txt")
    sandbox.kill()
    expected = {"new.txt": "added", "given.txt": "edited", "other.txt": "deleted"}
    assert {name: sandbox.changed_paths()[f"workspace/{name}"] for name in expected} == expected
    snapshot = sandbox.snapshot()
    with backend.start_one(replace(spec, snapshot=snapshot)) as copy:
        assert (
            run(copy, "cat new.txt given.txt; test -e other.txt || echo gone").stdout
            == b"new\nedited\ngone\n"
        )
    assert backend.has_image(snapshot)
    backend.remove_image(snapshot)
    assert not backend.has_image(snapshot)


def test_an_image_is_built_once_and_holds_the_template(backend, image, task):
    assert backend.build(task) == (image.id, image.layout)
    with backend.open_image(image.id) as files:
        assert files.read("/workspace/given.txt", 100) == b"given"


def test_the_sandboxes_of_a_set_have_their_own_files_and_end_together(backend, spec):
    with backend.start({"first": spec, "second": spec}) as sandboxes:
        run(sandboxes["first"], "touch mine")
        assert [run(each, "test -e mine").code for each in sandboxes.values()] == [0, 1]
    for sandbox in sandboxes.values():
        with pytest.raises(Fault):
            run(sandbox, "true")


def test_a_closed_backend_starts_nothing(connect, spec):
    backend = connect()
    backend.close()
    with pytest.raises(Interrupted), backend.start_one(spec):
        pass
