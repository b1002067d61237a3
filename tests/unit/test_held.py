"""Which files a task's commands make a part of the harness."""

import pytest
from pathspec import GitIgnoreSpec

from runner.grading.harness import held_patterns, holds_new_tests, shadowable_modules
from runner.task.find import load_task

TEMPLATE = ("Makefile", "run_tests.sh", "checksum.py", "contest.py", "test_a.py", "calc.py")


def task_of(airlock, run, files=None, **spec):
    template = {f"template/{name}": "x" for name in TEMPLATE}
    return load_task(airlock.task(files=template | (files or {}), checks=[{"run": run}], **spec))


@pytest.mark.parametrize(
    ("run", "files", "held", "free"),
    [
        ("make -s test", {}, "Makefile GNUmakefile test", "calc.py src/Makefile conftest.py"),
        ("make test", {"template/test/a.c": "x"}, "Makefile", "test/b.c"),
        (
            "make test",
            {"template/Makefile": "test:\n\tpytest"},
            "Makefile a/conftest.py pytest.ini",
            "calc.py",
        ),
        ("make test", {"probes/complete/Makefile": "mended"}, "makefile", "Makefile"),
        ("make test", {"probes/complete/solve.sh": "sed -i s/a/b/ Makefile"}, "makefile", "Makefile"),
        ("make && ./calc", {}, "", "Makefile"),
        ("sh ./run_tests.sh", {}, "run_tests.sh", "calc.py"),
        ("sh $GRADER_DIR/go.sh", {"grader/go.sh": "python3 -m pytest"}, "conftest.py tox.ini", "calc.py"),
        (
            "python3 checksum.py; python3 contest.py; python3 test_a.py",
            {},
            "test_a.py",
            "checksum.py contest.py",
        ),
        ("cp $GRADER_DIR/* t; go test", {"grader/b_test.go": "x"}, "t/b_test.go", "t/c_test.go"),
        ("pytest --noconftest", {}, "pytest.ini", "conftest.py"),
        ("npm test", {}, ".npmrc node_modules/.bin/node jest.config.js", "index.js"),
        ("cargo test", {}, ".cargo/config.toml", "Cargo.toml"),
    ],
)
def test_the_harness_is_held_and_the_work_is_not(airlock, run, files, held, free):
    patterns = GitIgnoreSpec.from_lines(held_patterns(task_of(airlock, run, files)))
    assert list(patterns.match_files([*held.split(), *free.split()])) == held.split()


@pytest.mark.parametrize(
    ("run", "spec", "is_guarded"),
    [
        ("python3 -m json.tool out.json", {}, True),
        ("python3 -B -c 'import json'", {}, True),
        ("python3 $GRADER_DIR/check.py", {}, True),
        ("python3 calc.py", {}, False),
        ("python3 -m pytest", {"prompt": "Write json.py."}, False),
    ],
)
def test_an_installed_module_cannot_be_shadowed_for_the_graders_own_code(airlock, run, spec, is_guarded):
    assert ("json" in shadowable_modules(task_of(airlock, run, **spec))) == is_guarded


@pytest.mark.parametrize(
    ("run", "files", "spec", "is_held"),
    [
        ("pytest", {}, {}, True),
        ("pytest", {"probes/complete/test_a.py": "edited"}, {}, True),
        ("pytest", {"probes/complete/tests/test_new.py": "x"}, {}, False),
        ("pytest", {"probes/complete/solve.sh": "cat >test_new.py"}, {}, False),
        ("pytest", {}, {"prompt": "Fix it, and add a regression test."}, False),
        ("python3 calc.py", {}, {}, False),
    ],
)
def test_new_tests_are_held_unless_they_are_the_work(airlock, run, files, spec, is_held):
    assert holds_new_tests(task_of(airlock, run, files, **spec)) == is_held
