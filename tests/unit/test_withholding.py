"""Tests which of an agent's changes are withheld from the checks, and for what reason."""

import pytest

from runner.grading import harness, shared_settings
from runner.grading.rules import Reason
from tests.support import ROOT
from tests.unit.workspaces import controls_of

# Each tool has a template, the written paths that are withheld as harness, and those that are allowed.
TOOLS = {
    "pytest": ("calc.py", "conftest.py a/conftest.py pytest.ini sitecustomize.py", "calc.py contest.py"),
    "tox": ("tox.ini calc.py", "tox.ini tox.toml toxfile.py", "calc.py toxic.py"),
    "nox": ("noxfile.py", "noxfile.py", "calc.py"),
    "make": ("Makefile calc.c", "Makefile GNUmakefile makefile src/Makefile a.mk", "calc.c src/makefile.c"),
    "make's own rules": ("Makefile a/b.mk", "Makefile.sh Makefile.c a/b.mk.sh", "build.sh a/b.sh"),
    "cmake": ("CMakeLists.txt", "CMakeLists.txt a/CMakeLists.txt CTestTestfile.cmake Makefile", "a.cpp"),
    "go": ("go.mod a.go", "go.mod go.work vendor/a/a.go", "a.go b/b.go b/vendor/a.go"),
    "maven": ("pom.xml", "pom.xml a/pom.xml .mvn/maven.config mvnw", "src/main/java/A.java"),
    "gradle": (
        "app/build.gradle.kts",
        "app/build.gradle.kts settings.gradle gradlew gradle/wrapper/a.jar buildSrc/A.kt",
        "app/src/main/kotlin/gradle/A.kt",
    ),
    "junit": ("A.java", "src/main/resources/META-INF/services/org.junit.jupiter.Extension", "A.java"),
    "cargo": ("Cargo.toml", ".cargo/config.toml rust-toolchain.toml .config/nextest.toml", "Cargo.toml"),
    "npm": ("package.json", ".npmrc jest.config.js vitest.config.ts .mocharc.yml", "index.js package.json"),
    "none of them": ("calc.py", "", "Makefile go.mod pom.xml CMakeLists.txt vendor/a.py build.gradle"),
}
MAKEFILE = """\
CC := cc
.PHONY: clean
include rules/more.mk
verify lint: calc
\t./calc
verify-3.11: # with a dot
\t./calc
quick.run: ; ./calc
all: \\
  calc
extra.c: calc.h
clean:
\trm calc
"""


def withheld(controls, paths="", script=""):
    """Returns the reason for each withheld file, once the agent has written these paths."""
    files = {path: "# new" for path in paths.split(" ") if path}
    selection = controls.selection(files, script)
    return {path: reason for path, reason in selection.withheld.items() if not selection.is_folder(path)}


def all_for(paths, reason):
    """Returns what `withheld` gives if all of these paths are withheld for one reason."""
    return dict.fromkeys(paths.split(), reason)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tools_settings_are_withheld_and_the_source_is_not(airlock, tool):
    template, blocked, allowed = TOOLS[tool]
    controls = controls_of(airlock, template)
    assert withheld(controls, f"{blocked} {allowed}".strip()) == all_for(blocked, Reason.HARNESS)


def test_a_deleted_harness_file_stays_with_its_folder(airlock):
    selection = controls_of(airlock, "a/conftest.py a/calc.py b/calc.py").selection(script="rm -r a b")
    assert selection.deleted == ["a/calc.py", "b", "b/calc.py"]


def test_a_tool_counts_by_the_graders_files_but_not_by_ignored_ones(airlock):
    controls = controls_of(
        airlock, {".gitignore": "deps/"}, {"grader/go.mod": ""}, built={"deps/Makefile": ""}
    )
    assert withheld(controls, "go.mod Makefile") == {"go.mod": Reason.HARNESS}


@pytest.mark.parametrize(
    ("marker", "name", "reason"),
    [
        ("Cargo.toml", ".cargo", Reason.HARNESS),
        ("pom.xml", ".mvn", Reason.HARNESS),
        ("go.mod", "vendor", Reason.HARNESS),
        ("calc.py", "a-1.dist-info", Reason.IGNORED),
        ("calc.py", "a.EGG-INFO", Reason.IGNORED),
    ],
)
def test_a_link_cannot_take_the_place_of_a_folder_of_settings(airlock, marker, name, reason):
    assert withheld(controls_of(airlock, marker), "mine/config", f"ln -s mine {name}") == {name: reason}


def test_a_line_break_in_a_folders_name_hides_no_harness_file(airlock):
    assert list(withheld(controls_of(airlock, "calc.py"), "a\nb/conftest.py")) == ["a\nb/conftest.py"]


def test_no_new_file_can_make_a_make_target_look_done(airlock):
    template = {"Makefile": MAKEFILE, "rules/more.mk": "included:\n\ttrue\n", "lib/Makefile": "inner:\n"}
    controls = controls_of(airlock, template, {"grader/Makefile": "hidden:\n\ttrue\n"})
    blocked = "verify lint verify-3.11 quick.run all included lib/inner hidden"
    assert withheld(controls, f"{blocked} clean extra.c CC inner") == all_for(blocked, Reason.HARNESS)


def test_no_new_folder_can_make_a_make_target_look_done(airlock):
    selection = controls_of(airlock, {"Makefile": MAKEFILE}).selection({"verify/a/b": "", "other": ""})
    assert [member.name for member, _ in selection.members()] == ["other"]


@pytest.mark.parametrize("owner", ["template", "probes/complete"])
def test_a_folder_of_the_task_may_be_named_like_a_make_target(airlock, owner):
    controls = controls_of(airlock, {"Makefile": MAKEFILE}, {f"{owner}/lint/a.c": ""})
    assert withheld(controls, "lint/a.c lint/b.c verify") == {"verify": Reason.HARNESS}


def test_tests_and_the_templates_test_scripts_are_withheld(airlock):
    scripts = "run_tests.sh test.sh check scripts/test.py a/b/unit-tests.sh test_a.py test/a.c"
    new = "test_b.py a/b_test.py t/b_test.go a.test.ts a.spec.mjs tests/a.rs test/b.c a/src/test/A.java"
    sources = "checksum.py contest.py latest.sh src/check.py"
    allowed = f"{sources} my_tests.sh a.test.json src/tests/mod.rs a/test/b.py"
    controls = controls_of(airlock, f"{scripts} {sources}")
    assert withheld(controls, f"{scripts} {new} {allowed}") == all_for(f"{scripts} {new}", Reason.TEST)


@pytest.mark.parametrize(
    ("files", "spec", "is_withheld"),
    [
        ({}, {}, True),
        ({"probes/complete/test_a.py": "edited"}, {}, True),
        ({"probes/complete/test_b.py": "x", "grader/test_b.py": "x"}, {}, True),
        ({"probes/complete/tests/test_new.py": "x"}, {}, False),
        ({"probes/complete/solve.sh": "echo >test_new.py"}, {}, False),
        ({}, {"editable": ["test_*.py"]}, False),
        ({}, {"checks": [{"run": "pytest"}, {"file": "test_mine.py"}]}, False),
    ],
)
def test_new_tests_are_withheld_unless_the_task_asks_for_them(airlock, files, spec, is_withheld):
    controls = controls_of(airlock, "test_a.py", files, **spec)
    expected = {"test_mine.py": Reason.TEST} if is_withheld else {}
    assert withheld(controls, "test_mine.py") == expected


def test_an_editable_build_file_brings_the_new_tests_that_it_may_list(airlock):
    controls = controls_of(airlock, "Makefile tests/old.c", editable=["Makefile"])
    tests = "tests/new.c tests/old.c tests/test_found.py"
    assert withheld(controls, tests) == all_for(tests, Reason.TEST)
    assert withheld(controls, f"Makefile {tests}") == all_for("tests/old.c tests/test_found.py", Reason.TEST)


@pytest.mark.parametrize(
    "files", [{"probes/complete/Makefile": "fixed"}, {"probes/complete/solve.sh": "echo fixed >Makefile"}]
)
def test_an_agent_may_change_what_the_reference_changes(airlock, files):
    controls = controls_of(airlock, "Makefile", files)
    assert withheld(controls, "Makefile makefile") == {"makefile": Reason.HARNESS}


@pytest.mark.parametrize(
    ("files", "spec"),
    [
        ({}, {"prompt": "Fix add() so that the tests pass."}),
        ({}, {"prompt": "Add a regression test. Write json.py, and edit the Makefile and conftest.py."}),
        ({}, {"checks": [{"run": "pytest --noconftest"}]}),
        ({}, {"checks": [{"run": "make && ./calc", "stdout": "5"}]}),
        ({"probes/complete/solve.sh": "# conftest.py Makefile json.py test_new.py\necho >calc.py"}, {}),
        ({"probes/complete/Makefile": "old", "probes/complete/solve.sh": "touch conftest.py"}, {}),
    ],
)
def test_the_words_of_a_prompt_a_command_or_a_comment_change_nothing(airlock, files, spec):
    controls = controls_of(airlock, "Makefile conftest.py calc.py", files, **spec)
    assert withheld(controls, "Makefile conftest.py calc.py json.py test_new.py") == {
        **all_for("Makefile conftest.py", Reason.HARNESS),
        "json.py": Reason.SHADOWING,
        "test_new.py": Reason.TEST,
    }


def test_no_new_module_can_take_the_place_of_an_installed_or_a_withheld_one(airlock):
    controls = controls_of(airlock, "calc.py attr/__init__.py a/rules.py", protect=["rules.py"])
    blocked = "json.py pytest/__init__.py unittest.pyc re.abi3.so a/rules/__init__.py a/rules.so"
    allowed = "a/json.py helper.py calc/__init__.py attr/__init__.py attr/more.py json.txt"
    assert withheld(controls, f"{blocked} {allowed}") == all_for(blocked, Reason.SHADOWING)


@pytest.mark.parametrize(
    ("files", "spec"),
    [
        ({"template/json.py": "x"}, {}),
        ({"probes/complete/json/__init__.py": "x"}, {}),
        ({}, {"editable": ["json.py"]}),
        ({}, {"checks": [{"run": "true"}, {"file": "json.py"}]}),
    ],
)
def test_a_module_of_the_task_may_be_named_like_an_installed_one(airlock, files, spec):
    assert withheld(controls_of(airlock, "", files, **spec), "json.py re.py") == {"re.py": Reason.SHADOWING}


def test_protect_covers_edits_additions_and_deletions_less_what_is_editable(airlock):
    controls = controls_of(airlock, "data/a data/b data/mine", protect=["data/"], editable=["mine"])
    found = withheld(controls, "data/a data/new data/mine calc.py", "rm data/b")
    assert found == all_for("data/a data/new data/b", Reason.PROTECTED)


def test_a_protected_folder_cannot_be_replaced_by_a_link(airlock):
    controls = controls_of(airlock, "data/a", protect=["data/"])
    selection = controls.selection({"mine/a": ""}, "rm -r data; ln -s mine data")
    assert [member.name for member, _ in selection.members()] == ["mine", "mine/a"]
    assert selection.deleted == []


def test_ignored_paths_are_withheld_unless_the_task_wants_them(airlock):
    template = {".gitignore": "*.o\ndist/\nout/\n", "given.o": ""}
    spec = {"keep": ["dist/"], "editable": ["a.o"], "checks": [{"run": "make"}, {"file": "out/[1].txt"}]}
    controls = controls_of(airlock, template, {"probes/complete/made.o": ""}, **spec)
    found = withheld(controls, "a.o out/1.txt given.o made.o dist/a.js out/[1].txt")
    assert found == all_for("a.o out/1.txt", Reason.IGNORED)


def test_the_agents_own_ignore_rules_do_not_count(airlock):
    controls = controls_of(airlock, {".gitignore": "*.o\n"})
    assert withheld(controls, "a.o a.c", "echo '*.c' >.gitignore") == {"a.o": Reason.IGNORED}


def test_what_installers_and_interpreters_write_is_withheld_without_a_gitignore(airlock):
    controls = controls_of(airlock, "package.json", built={"env/pyvenv.cfg": ""})
    installed = "node_modules/.bin/node env/a.pth a.egg-info/b"
    caches = "__pycache__/a.pyc a/.pytest_cache/v"
    found = withheld(controls, f"{installed} {caches} envy/a.py")
    assert found == all_for(installed, Reason.IGNORED) | all_for(caches, Reason.CACHE)


def test_what_the_checks_make_cannot_be_planted(airlock):
    spec = {"keep": ["kept"], "checks": [{"run": "true", "junit": "report.xml"}]}
    controls = controls_of(airlock, "a.c", {"probes/complete/a.c": ""}, written=["a.c", "a", "kept"], **spec)
    assert withheld(controls, "a.c a kept report.xml") == all_for("a report.xml", Reason.GENERATED)


def test_a_link_that_could_reach_hidden_files_is_withheld(airlock):
    controls = controls_of(airlock, "calc.py", {"grader/hidden/test_a.py": ""}, checks=[{"pytest": "."}])
    targets = {"a": "/proc/self/cwd", "b": "hidden", "c": "c", "d": "calc.py", "e": "/usr/bin/env"}
    script = "\n".join(f"ln -s {target} {name}" for name, target in targets.items())
    assert withheld(controls, script=script) == all_for("a b c", Reason.LINK)


def test_withheld_edits_are_reported_likeliest_cause_first_and_an_ignored_folder_once(airlock):
    controls = controls_of(airlock, {".gitignore": "dist/\nbuild/\n"}, written=["build/a"], protect=["z"])
    paths = ["dist/a", "dist/b/c", "build/b", "__pycache__/a.pyc", "tests/a.py", "tox.ini", "z"]
    assert list(controls.selection(dict.fromkeys(paths, "")).withheld_edits().items()) == [
        (Reason.PROTECTED, ["z"]),
        (Reason.HARNESS, ["tox.ini"]),
        (Reason.IGNORED, ["dist/"]),
        (Reason.TEST, ["tests/a.py"]),
    ]


def test_the_manual_shows_every_entry_of_the_tables():
    entries = [pattern for tool in harness.TOOLS for pattern in (*tool.files.split(), *tool.markers)]
    entries += [*harness.DISCOVERED_TESTS, *harness.TEST_FOLDERS, *filter(None, harness.SCRIPT_FOLDERS)]
    entries += [*shared_settings.NAMES, *(key for keys in shared_settings.TEST_KEYS.values() for key in keys)]
    manual = (ROOT / "docs/grading.md").read_text()
    assert [entry for entry in entries if f"`{entry}`" not in manual] == []
