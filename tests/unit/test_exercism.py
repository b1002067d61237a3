import json
import runpy
from xml.etree import ElementTree

import pytest

from runner.errors import BadInput
from runner.task.discovery import load_task
from tests.support import ROOT, write_files


@pytest.fixture
def load(tmp_path):
    def load(solution, test, example, files=None):
        listed = {"solution": solution, "test": test, "example": example}
        every = {path: path for paths in listed.values() for path in paths} | {
            ".docs/instructions.md": "Do it."
        }
        every |= {".meta/config.json": json.dumps({"files": listed})} | (files or {})
        return load_task(
            write_files(tmp_path / "two-fer", {path: text for path, text in every.items() if text})
        )

    return load


def texts(tree):
    return {path: entry.read().decode() for path, entry in tree.items()}


def test_answers_and_hints_stay_out_of_the_template_and_the_prompt():
    task = load_task(ROOT / "tests/fixtures/exercism")
    assert sorted(task.template) == ["vowels.py", "vowels_test.py"]
    assert "Count the vowels in a word.\n\nCapitals count too." in task.spec.prompt
    assert "lower" not in task.spec.prompt
    assert "word.lower()" in texts(task.probes["complete"])["vowels.py"]
    assert ([check.pytest for check in task.spec.checks], task.spec.tags) == (["vowels_test.py"], ["python"])


@pytest.mark.parametrize(
    ("test", "held_back", "switched_on"),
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
def test_held_back_tests_are_switched_on(load, test, held_back, switched_on):
    task = load(["stub"], [test], [], {test: held_back})
    assert texts(task.template)[test] == switched_on
    assert task.context["run-tests"].executable and "Dockerfile" in task.context


def test_pythons_skips_go_unless_they_have_a_condition(load):
    kept = '@unittest.skipIf(x, "y")\ndef'
    held_back = f'  @unittest.skip(\n"extra (credit)")\r\n@pytest.mark.skip # slow\n{kept}'
    assert texts(load(["stub"], ["a_test.py"], [], {"a_test.py": held_back}).grader)["a_test.py"] == kept


def test_tests_that_config_json_leaves_out_run_and_are_protected(load):
    task = load(["a.go"], ["a_test.go"], [".meta/example.go"], {"cases_test.go": "x", "go.mod": "x"})
    assert task.spec.checks[0].run.endswith("run-tests a_test.go cases_test.go go.mod")
    assert task.spec.protect == ["/a_test.go", "/cases_test.go", "/go.mod"]


def test_a_cpp_reference_goes_over_the_stub_of_its_suffix_in_a_folder_named_for_cmake(load):
    task = load(["a.cpp", "a.h"], ["a_test.cpp"], [".meta/example.h"])
    assert texts(task.probes["complete"]) == {"a.h": ".meta/example.h"}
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
        (c.get("classname"), c.get("name")): [f.get("message") for f in c]
        for c in ElementTree.fromstring(report)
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
