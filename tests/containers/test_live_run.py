"""Tests what can be seen of a run while it goes, and experiments that need a real engine."""

import json
import os
import pty
import re

from playwright.sync_api import expect

from tests.engine import client, containers_of
from tests.provider import write_script
from tests.support import wait_for, write_files

CALL = """python3 -c 'import os, urllib.request as web
web.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b"{\\"model\\": \\"gpt-4o\\"}").read()'"""
WAIT = "echo '<b>waiting</b> for go'; until [ -e /tmp/go ]; do sleep 0.1; done"
SCRIPT = {"model": "gpt-4o", "usage": {"input": 4000, "output": 0}, "steps": [{"say": "Hello."}]}


def let_go(process):
    for container in containers_of(process):
        if container["State"] == "running":
            client().containers.get(container["Id"]).exec_run("sh -c 'echo > /tmp/go'")


def test_the_page_follows_a_run_from_before_its_start_to_its_verdict(airlock, tab):
    viewer = airlock.start("view", "--port=0")
    try:
        tab.goto(viewer.stdout.readline().split()[-1])
        expect(tab.locator("main")).to_contain_text("no run yet")
        agents = ("--agent-cmd=echo gave up", f"--agent-cmd={CALL}; {WAIT}; touch done.txt")
        run = airlock.start("run", airlock.task(), *agents, write_script(airlock, SCRIPT), "-j1")

        row = tab.locator("#running tbody tr", has_text="cmd-2")
        expect(row.locator("td")).to_have_text(
            ["agent", "<b>waiting</b> for go", "$0.0100", re.compile(r"\d+ s")]
        )
        expect(tab.locator("#grid .fail")).to_have_count(1)
        tab.locator("#task").fill("tas")
        tab.locator("#grid .running").click()
        expect(tab.locator("#trial-body")).to_contain_text("waiting</b> for go")
        tab.keyboard.press("Escape")

        let_go(run)
        expect(tab.locator("#grid .pass")).to_have_count(1)
        expect(tab.locator("#state")).to_have_text("This run is not running")
        expect(tab.locator("#task")).to_have_value("tas")
        expect(tab.locator("svg.trend")).to_have_count(2)
        tab.get_by_role("button", name="Side by side").click()
        expect(tab.locator("#trial-body > div").first).to_contain_text("gave up")
        run.communicate()
    finally:
        viewer.terminate()
        viewer.communicate()
    expect(tab.locator("#state")).to_have_text("airlock view does not answer")


def test_a_terminal_shows_each_trials_phase_and_last_action(airlock):
    screen, terminal = pty.openpty()
    env = {"COLUMNS": "120", "TERM": "xterm"}
    run = airlock.start("run", airlock.task(), f"--agent-cmd={WAIT}", stderr=terminal, env=env)
    os.close(terminal)
    shown = bytearray()
    wait_for(lambda: shown.extend(os.read(screen, 1 << 16)) or b"agent: <b>waiting</b> for go" in shown)
    let_go(run)
    with open(screen, "rb", buffering=0) as rest:
        wait_for(lambda: run.poll() is not None or not read_or_nothing(rest))
    run.communicate()
    assert run.returncode == 1


def read_or_nothing(file):
    """A terminal gives an error, and not an end of file, once its program has ended."""
    try:
        return file.read(1 << 16)
    except OSError:
        return b""


def test_max_cost_leaves_an_experiment_undecided_and_resume_decides_it(airlock):
    agents = (f"--agent-cmd={CALL}", f"--agent-cmd={CALL}; touch done.txt")
    flags = (write_script(airlock, SCRIPT), "--until-decided", "--trials=20", "-j1")
    done = airlock("run", airlock.task(), *agents, *flags, "--max-cost=0.035", code=1)
    assert "reached --max-cost, before it was decided" in done.stderr and "not decided yet" in done.stdout
    report = airlock.json("resume", "--max-cost=none", "-j2", code=1)
    assert (report["comparisons"][0]["verdict"], len(report["trials"]) < 30) == ("better", True)


def test_a_cluster_runs_a_variant_until_it_is_decided(airlock):
    files = {
        "base.yaml": "command: cp ~/RULES.md done.txt\ninstructions_path: ~/RULES.md",
        "guided.yaml": "extends: base.yaml\ninstructions: RULES.md",
        "RULES.md": "Whistle.",
    }
    write_files(airlock.folder, files)
    flags = ("--agent=base.yaml", "--agent=guided.yaml", "--until-decided", "--trials=20", "--cluster=local")
    report = airlock.json("run", airlock.task(), *flags, code=1)
    assert (report["comparisons"][0]["verdict"], len(report["trials"]) < 30) == ("better", True)


def test_a_variants_server_that_does_not_start_is_an_error_before_the_agent_runs(airlock):
    files = {
        "mine.yaml": "command: touch done.txt\nmcp_path: ~/mcp.json\nmcp: mcp.json",
        "mcp.json": json.dumps({"mcpServers": {"docs": {"command": "python3", "args": ["serve.py"]}}}),
        "serve.py": "import not_installed",
    }
    write_files(airlock.folder, files)
    airlock("run", airlock.task(), "--agent=mine.yaml", code=125)
    (trial,) = airlock.trials()
    assert trial["stop"] is None and re.search("MCP server docs does not start.*not_installed", trial.reason)


def test_a_dry_run_names_what_a_run_then_builds(airlock, own_scope):
    write_files(airlock.folder, {"mine.yaml": "command: touch done.txt\ninstall: mkdir $PREFIX/bin"})
    arguments = ("run", airlock.task(), "--agent=mine.yaml")
    airlock("clean")
    before = airlock.json(*arguments, "--dry-run")
    assert (before["to_build"][-2:], before["seconds"]) == (
        ["the image of task", "the install of mine"],
        None,
    )
    airlock(*arguments)
    after = airlock.json(*arguments, "--dry-run")
    assert (after["to_build"], after["seconds"] > 0) == ([], True)
