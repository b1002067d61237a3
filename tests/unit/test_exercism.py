"""Exercism's exercises load as tasks, and the Rust toolchain's script reports on their tests."""

import json
import runpy
from xml.etree import ElementTree

import pytest

from runner.errors import BadInput
from runner.task.discovery import load_task
from tests.support import ROOT, write_files


@pytest.fixture
def load(tmp_path):
    """Returns a function that loads an exercise. By default, each listed file holds its own path."""

    def load(solution, test, example, files=None):
        contents = {path: path for path in [*solution, *test, *example]}
        contents[".docs/instructions.md"] = "Do it."
        config = {"files": {"solution": solution, "test": test, "example": example}}
        contents[".meta/config.json"] = json.dumps(config)
        contents |= files or {}
        present = {path: text for path, text in contents.items() if text is not None}
        return load_task(write_files(tmp_path / "two-fer", present))

    return load


def texts(tree):
    return {path: entry.read().decode() for path, entry in tree.items()}


def test_answers_and_hints_stay_out_of_the_template_and_the_prompt():
    task = load_task(ROOT / "tests/fixtures/exercism")
    assert sorted(task.template) == ["vowels.py", "vowels_test.py"]
    assert "Count the vowels in a word.\n\nCapitals count too." in task.spec.prompt
    assert "lower" not in task.spec.prompt


def test_a_python_exercise_has_a_reference_a_pytest_check_and_a_tag():
    task = load_task(ROOT / "tests/fixtures/exercism")
    assert "word.lower()" in texts(task.probes["complete"])["vowels.py"]
    assert [check.pytest for check in task.spec.checks] == ["vowels_test.py"]
    assert task.spec.tags == ["python"]


@pytest.mark.parametrize(
    ("test", "disabled", "enabled"),
    [
        ("a_test.go", "//go:build bonus\n// +build bonus\n\npackage a\n", "\npackage a\n"),
        ("tests/a.rs", '#[test]\r\n  #[ignore]\r\n#[ignore = "slow"]\nfn a() {}', "#[test]\r\n  fn a() {}"),
        ("tests/a.rs", "#[test] #[ignore] fn a() {}", "#[test] fn a() {}"),
        (
            "src/test/A.java",
            'import a.Disabled;\n@Disabled("No (yet)")\n@Disabled @Test',
            "import a.Disabled;\n@Test",
        ),
        (
            "a.spec.js",
            "xtest('a', () => exit(1)); xit('b'); xdescribe.each",
            "test('a', () => exit(1)); it('b'); describe.each",
        ),
    ],
)
def test_disabled_tests_are_enabled(load, test, disabled, enabled):
    task = load(["stub"], [test], [], {test: disabled})
    assert texts(task.template)[test] == enabled


@pytest.mark.parametrize("test", ["a_test.go", "a_test.cpp", "tests/a.rs", "src/test/A.java", "a.spec.js"])
def test_a_language_other_than_python_brings_its_toolchain(load, test):
    context = load(["stub"], [test], []).context
    assert "Dockerfile" in context
    assert context["run-tests"].executable


def test_python_skips_are_removed_unless_they_have_a_condition(load):
    kept = '@unittest.skipIf(x, "y")\ndef'
    disabled = f'  @unittest.skip(\n"extra (credit)")\r\n@pytest.mark.skip # slow\n{kept}'
    assert texts(load(["stub"], ["a_test.py"], [], {"a_test.py": disabled}).grader)["a_test.py"] == kept


def test_tests_that_config_json_leaves_out_run_and_are_protected(load):
    task = load(["a.go"], ["a_test.go"], [".meta/example.go"], {"cases_test.go": "x", "go.mod": "x"})
    assert task.spec.checks[0].run.endswith("run-tests a_test.go cases_test.go go.mod")
    assert task.spec.protect == ["/a_test.go", "/cases_test.go", "/go.mod"]


def test_a_cpp_reference_replaces_the_stub_with_its_suffix(load):
    task = load(["a.cpp", "a.h"], ["a_test.cpp"], [".meta/example.h"])
    assert texts(task.probes["complete"]) == {"a.h": ".meta/example.h"}


def test_a_cpp_workspace_is_named_after_the_exercise_for_cmake(load):
    task = load(["a.cpp"], ["a_test.cpp"], [])
    assert task.spec.workdir == "/workspace/two-fer"


def test_a_rust_reference_brings_its_manifest(load):
    task = load(
        ["src/lib.rs", "Cargo.toml"],
        ["tests/a.rs"],
        [".meta/example.rs"],
        {".meta/Cargo-example.toml": "deps"},
    )
    assert texts(task.probes["complete"]) == {"src/lib.rs": ".meta/example.rs", "Cargo.toml": "deps"}


def test_a_java_reference_brings_its_extra_classes(load):
    examples = [f".meta/src/reference/java/{name}.java" for name in "BA"]
    task = load(["src/main/java/A.java"], ["src/test/java/ATest.java"], examples)
    assert texts(task.probes["complete"]) == {
        "src/main/java/B.java": examples[0],
        "src/main/java/A.java": examples[1],
    }


def test_another_language_is_refused_by_name(load):
    with pytest.raises(BadInput, match=r"does not support exercises with \.zig tests"):
        load(["a.zig"], ["test_a.zig"], [])


def test_a_listed_file_that_is_missing_is_named(load):
    with pytest.raises(BadInput, match=r"a_test\.py is missing"):
        load(["a.py"], ["a_test.py"], [], {"a_test.py": None})


CARGO_OUTPUT = """\
    Finished `test` profile [optimized] target(s) in 0.4s
     Running tests/first.rs (target/debug/deps/first-01ab)

running 3 tests
test adds ... ok
test edge::overflows - should panic ... ok
test carries ... FAILED

failures:

---- carries stdout ----
test printed_by_the_solution ... ok
left: \x001 <right>: 2

failures:
    carries

     Running tests/second.rs (target/debug/deps/second-23cd)

running 2 tests
test adds ... ignored, slow
test recurses ...\x20
fatal runtime error: stack overflow
"""


def test_cargo_output_becomes_junit():
    report = runpy.run_path(ROOT / "images/toolchains/rust/run-tests")["junit"](CARGO_OUTPUT)
    cases = {
        (case.get("classname"), case.get("name")): [failure.get("message") for failure in case]
        for case in ElementTree.fromstring(report)
    }
    assert cases == {
        ("first", "adds"): [],
        ("first", "edge::overflows"): [],
        ("first", "carries"): ["test printed_by_the_solution ... ok\nleft: 1 <right>: 2"],
        ("second", "adds"): ["ignored, slow"],
        ("second", "recurses"): [""],
    }


def test_a_rust_solution_cannot_bring_a_harness_or_a_build_script():
    trimmed = runpy.run_path(ROOT / "images/toolchains/rust/run-tests")["trimmed"]
    manifest = {
        "package": {"name": "a", "build": "x.rs"},
        "test": [{"harness": False}],
        "dependencies": {"rand": "1"},
    }
    assert trimmed(manifest) == {"package": {"name": "a"}, "dependencies": {"rand": "1"}}
