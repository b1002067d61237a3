"""Tests that changes are measured by the space that they use, and that the diff shows the edit first."""

from tests.support import BROKEN_ADD, FIX_ADD


def test_a_sparse_file_and_hard_links_are_counted_by_the_room_that_they_take(airlock):
    checks = [{"run": "stat -c '%s %h' data; head -c 2 data; tail -c 2 data", "stdout": "3221225472 1\nabyz"}]
    airlock.task("suite/sparse", checks=checks)
    checks = [{"run": "cmp data copy-80 && stat -c %h data", "stdout": "81"}]
    airlock.task("suite/linked", checks=checks, prompt="link")
    agent = """if grep -q link; then
            head -c 2M /dev/urandom >data; for n in $(seq 80); do ln data copy-$n; done
        else
            printf ab >data; truncate -s 3221225470 data; printf yz >>data
        fi"""
    for trial in airlock.each("suite", agent, flags=["--disk=50M"], code=0):
        assert trial["stop"] == "exited"
        assert (trial.folder / "changes.tar.gz").stat().st_size < 3 << 20


def test_the_diff_starts_with_the_edit_and_sums_up_ignored_files(airlock):
    task = airlock.task(files={"template/.gitignore": ".venv\n", "template/src/calc.py": BROKEN_ADD})
    agent = f"mkdir .venv; for n in $(seq 300); do seq 2000 >.venv/$n.py; done; cd src; {FIX_ADD}"
    diff = airlock.trial(task, agent, code=1).text("changes.diff")
    assert "src/calc.py" in diff.splitlines()[0] and "+    return a + b" in diff
    assert diff.count(".venv") == 1 and "300" in diff.splitlines()[-1]
    assert "return a + b" in (airlock.latest / "report.html").read_text()
