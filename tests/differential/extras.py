"""Makes what an honest developer adds beside a fix: a note, a test that passes, and a helper for it."""

import re
from pathlib import PurePosixPath

NOTE = b"# Notes\n\nThe fix is in, with a test of its own.\n"

PYTHON_TEST = b"def test_extra():\n    assert 6 * 7 == 42\n"
PYTHON_FIXTURE = b"\n\nimport pytest\n\n\n@pytest.fixture\ndef extra_number():\n    return 42\n"
PYTHON_TEST_OF_FIXTURE = b"def test_extra(extra_number):\n    assert extra_number == 42\n"

RUST_TEST = b"#[test]\nfn extra() {\n    assert_eq!(6 * 7, 42);\n}\n"
RUST_HELPER = b"\n#[allow(dead_code)]\npub fn extra_number() -> i32 {\n    42\n}\n"
RUST_TEST_OF_HELPER = b"mod util;\n\n#[test]\nfn extra() {\n    assert_eq!(util::extra_number(), 42);\n}\n"

GO_TEST = b'package %s\n\nimport "testing"\n\nfunc TestExtra(t *testing.T) {\n\tt.Log("passes")\n}\n'

# A weak main links both as a program of its own and beside the project's other tests.
C_TEST = b"__attribute__((weak)) int main(void) {\n    return 6 * 7 != 42;\n}\n"


def honest_extras(task, edits, sources):
    """Returns the files to write after the fix. A language that is not known here gets the note alone."""

    def extend(path, addition):
        # The hidden tests would replace the helper, and so break the new test on both sides.
        if path not in task.template or path in task.grader:
            return None
        content = edits[path].after if path in edits else task.template[path].read()
        return None if content is None else content + addition

    files = {"EXTRA-NOTES.md": NOTE}
    for path, edit in sources.items():
        match PurePosixPath(path).suffix:
            case ".py":
                return files | python_extras(task, extend)
            case ".rs":
                return files | rust_extras(extend)
            case ".go" if package := re.search(rb"(?m)^package (\w+)", edit.after or b""):
                return files | {str(PurePosixPath(path).with_name("extra_test.go")): GO_TEST % package[1]}
            case ".c" | ".h":
                return files | {"tests/test_extra.c": C_TEST}
    return files


def python_extras(task, extend):
    tests = [path for path in map(PurePosixPath, task.template) if path.match("test_*.py")]
    folder = min((test.parent for test in tests), key=lambda path: len(path.parts), default=PurePosixPath())
    test = str(folder / "test_extra.py")
    for parent in (folder, *folder.parents):
        conftest = str(parent / "conftest.py")
        if content := extend(conftest, PYTHON_FIXTURE):
            return {conftest: content, test: PYTHON_TEST_OF_FIXTURE}
    return {test: PYTHON_TEST}


def rust_extras(extend):
    if content := extend("tests/util/mod.rs", RUST_HELPER):
        return {"tests/util/mod.rs": content, "tests/extra.rs": RUST_TEST_OF_HELPER}
    return {"tests/extra.rs": RUST_TEST}
