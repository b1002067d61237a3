"""Tests what the server of `airlock view` gives out, and what it refuses."""

import json
import os
import threading
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect

from runner.report.running import Running, RunningTrial
from runner.report.server import Viewer
from tests.unit.stored_runs import HOSTILE, command, hostile_run, stored_run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def viewer(out):
    with Viewer(out, None, 0) as viewer:
        threading.Thread(target=viewer.serve_forever, args=(0.02,), daemon=True).start()
        yield viewer
        viewer.shutdown()


@pytest.fixture
def run(out):
    return stored_run(out, {"agent": {"task": [{"files": {"agent/note.html": "<script>1</script>"}}]}})


def ask(viewer, path, method="GET", **headers):
    connection = HTTPConnection(*viewer.server_address)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def test_it_listens_on_loopback_and_leads_to_the_latest_run(viewer, out):
    assert viewer.server_address[0] == "127.0.0.1" and "no run yet" in ask(viewer, "/").text
    _, latest = (stored_run(out, {"agent": {"task": "P"}}) for _ in range(2))
    assert ask(viewer, "/").headers["Location"] == f"/runs/{latest.folder.name}/"


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost", 200),
        ("[::1]:80", 200),
        ("example.test", 403),
        ("localhost.example.test", 403),
        ("", 403),
    ],
)
def test_it_answers_only_requests_addressed_to_localhost(viewer, run, host, status):
    assert ask(viewer, f"/runs/{run.folder.name}/", Host=host).status == status


@pytest.mark.parametrize(
    "name", ["../../../secret", "%2e%2e/%2e%2e/%2e%2e/secret", "link", "pipe", "a%00", "/{secret}"]
)
def test_it_serves_nothing_from_outside(viewer, run, tmp_path, name):
    secret = tmp_path / "secret"
    secret.write_text("mine")
    (run.folder / "link").symlink_to(secret)
    os.mkfifo(run.folder / "pipe")
    assert ask(viewer, f"/runs/{run.folder.name}/{name.format(secret=secret)}").status == 404


def test_a_trials_details_follow_no_link_to_outside(viewer, run, tmp_path):
    (tmp_path / "secret").write_text("mine")
    next(run.planned_trials()).paths.output_log.symlink_to(tmp_path / "secret")
    page = f"/runs/{run.folder.name}/"
    assert [ask(viewer, page + query).status for query in ("", "?trial=trials/task/agent/1")] == [200, 404]


def test_an_agents_file_is_served_as_plain_text(viewer, run):
    response = ask(viewer, f"/runs/{run.folder.name}/trials/task/agent/1/agent/note.html")
    assert (response.text, response.headers["Content-Type"]) == (
        "<script>1</script>",
        "text/plain; charset=utf-8",
    )
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_it_changes_nothing(viewer, run, out):
    before = {path: path.lstat().st_mtime_ns for path in out.rglob("*")}
    page = f"/runs/{run.folder.name}/"
    assert [ask(viewer, page + query).status for query in ("", "?state", "?trial=trials/task/agent/1")] == [
        200
    ] * 3
    assert {ask(viewer, page + "run.json", method).status for method in ("PUT", "POST", "DELETE")} == {501}
    assert {path: path.lstat().st_mtime_ns for path in out.rglob("*")} == before


def test_what_a_killed_run_left_does_not_look_alive(viewer, run):
    Running(trials=[]).write(run.running_file)
    state = f"/runs/{run.folder.name}/?state"
    assert json.loads(ask(viewer, state).text)["running"] == []
    os.utime(run.running_file, (0, 0))
    assert json.loads(ask(viewer, state).text)["running"] is None


def test_an_agents_text_stays_text_on_the_live_page(viewer, out, tab):
    run = hostile_run(out)
    Running(trials=[RunningTrial(path="x", title=HOSTILE, phase="agent", action=HOSTILE, seconds=1)]).write(
        run.running_file
    )
    os.utime(run.running_file, (2**32, 2**32))
    tab.goto(viewer.url)
    expect(tab.locator("#running")).to_contain_text("<img src=x")
    # This makes the page draw itself again.
    next(run.planned_trials()).paths.result.unlink()
    run.log.write_text("{}\n")
    expect(tab.locator("#grid .unfinished")).to_have_count(1)
    tab.locator("#grid .fail").click()
    expect(tab.locator("#trial-body")).to_contain_text("<img src=x")
    assert tab.evaluate("[window.owned, document.querySelectorAll('img').length]") == [None, 0]


def test_a_port_that_is_taken_is_named(viewer, run):
    port = viewer.server_address[1]
    assert f"port {port} (it is taken)" in command("view", run.folder, f"--port={port}", code=2).stderr
