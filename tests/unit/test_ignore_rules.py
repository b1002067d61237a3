"""Ignore rules and path patterns cover the same paths as they do for git itself."""

import os
import random

import pytest

from runner.sandbox.archive import text_member
from runner.sandbox.manifest import scan_files
from runner.task.git import git
from runner.task.patterns import IgnoreRules, PathPatterns, literal
from runner.task.tree import ancestors, folders_of
from tests.support import write_files

NAMES = ["a", "b", "ab", "A", "1", "a.o", ".a", "a b", "a ", " a", "#a", "!a", "[a]", "a*", "a\\b", "-", "é"]
NAMES += ["]", "a\r", "a\n", "{a,b}", "~", "a\t", "^"]
GLOBS = ["*", "*", "**", "**", "***", "?", "??", "*.o", "a*", "*b", "**b", ".*", ".", "..", ""]
GLOBS += ["[ab]", "[!a]", "[^a]", "[a-b]*", "[]]", "[!]]", "[a-]", "[\\]]", "a[/]b"]
GLOBS += ["[[:digit:]]", "[[:upper:]1]", "a[[:space:]]", "[[:nope:]]", "[[]a]", "[+-1]", "a[\r]", "[é]"]
GLOBS += ["\\#a", "\\!a", "a\\ ", "a\\*", "\\[a\\]", "a\\\\", "\\a", "a|b", "@(a)", "a\fb", "[a-b-1]"]


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "--quiet", "--template=")
    return tmp_path


def random_paths(rng, names, count):
    paths = {"/".join(rng.choices(names, k=rng.randint(1, 4))) for _ in range(count)}
    return sorted(paths - folders_of(paths))


def random_ignore_file(rng, names):
    def line():
        depth = rng.choice([1, 1, 1, 2, 2, 3])
        steps = [rng.choice(rng.choice([names, GLOBS])) for _ in range(depth)]
        start = rng.choice(["", "", "", "/", "!", "!", "!/"])
        end = rng.choice(["", "", "", "/", " ", "/  "])
        return start + "/".join(steps) + end

    text = rng.choice(["\n", "\r\n"]).join(line() for _ in range(rng.randint(1, 6)))
    return rng.choice(["", "", "\ufeff"]) + text + rng.choice(["", "\n", "\r\n"])


def rules_of(files):
    members = (text_member(path, text) for path, text in files.items())
    return IgnoreRules(scan_files(members).ignore_files)


def ignored_by_git(repo, files):
    listed = git(write_files(repo, files), "ls-files", "-z", "--others", "--ignored", "--exclude-standard")
    return set(os.fsdecode(listed).split("\0")[:-1])


@pytest.mark.parametrize("seed", range(4))
def test_random_ignore_files_cover_what_they_do_for_git(repo, seed):
    rng = random.Random(seed)
    files = {}
    for case in range(150):
        names = rng.sample(NAMES, 3)
        paths = [f"{case}/{path}" for path in random_paths(rng, names, 8)]
        folders = sorted(folders_of(paths))
        files |= dict.fromkeys(paths, "")
        for folder in [str(case), *rng.choices(folders, k=2)]:
            files[f"{folder}/.gitignore"] = random_ignore_file(rng, names)
    rules = rules_of(files)
    ignored = ignored_by_git(repo, files)
    for path in files:
        lines = [files.get(f"{folder}/.gitignore") for folder in ancestors(path)]
        assert bool(rules.root(path)) == (path in ignored), (path, lines)
    assert len(files) / 10 < len(ignored) < len(files) * 0.9


@pytest.mark.parametrize(
    "text",
    [
        "*\n!*/\n!*.c\n",
        "build/\n!build/keep.c\n",
        "build/*\n!build/keep.c\n",
        "build/**\n!build/**/\n!*.c\n",
        "# macOS\nIcon[\r]\n*.[oa]\n",
        "Icon\r\r\n",
        "/main\nmain.o \t\n",
        "build\\\nsrc\\main.o\n",
    ],
)
def test_ignore_files_that_people_write_cover_what_they_do_for_git(repo, text):
    paths = "main.c main.o main build/keep.c build/a/b.c build/a/b.o src/main.o src/main/a.c src/build"
    files = dict.fromkeys([*paths.split(), "Icon", "Icon\r"], "") | {".gitignore": text}
    assert set(filter(rules_of(files).root, files)) == ignored_by_git(repo, files)


def test_the_root_is_the_outermost_ignored_path():
    rules = IgnoreRules({".gitignore": "build/\n*.o\n"})
    assert rules.root("src/build/build/a.o") == "src/build"
    assert rules.root("src/a.o") == "src/a.o"


def test_a_pattern_that_ends_in_a_slash_ignores_only_folders():
    rules = IgnoreRules({".gitignore": "build/\n"})
    assert rules.root("build") is None
    assert rules.root("build", is_folder=True) == "build"


@pytest.mark.parametrize("name", NAMES)
def test_a_literal_pattern_matches_its_path_and_what_is_under_it_alone(name):
    # A task's patterns do not distinguish kinds of white space at the end of a name.
    others = [other for other in NAMES if other != name and not (other[-1] + name[-1]).isspace()]
    for path in (name, f"{name}/{name}"):
        patterns = PathPatterns([literal(path)])
        rules = IgnoreRules({".gitignore": literal(path)})
        paths = [path, f"{path}/x", f"x/{path}", f"{path}x", *others, *(f"{o}/{o}" for o in others)]
        assert [found for found in paths if found in patterns] == paths[:2]
        if name.isprintable():
            assert list(filter(rules.root, paths)) == paths[:2]


@pytest.mark.parametrize(
    ("lines", "inside", "outside"),
    [
        (["dist/"], "dist/ dist/a a/dist/b", "dist a/dist distant/a"),
        (["/Makefile"], "Makefile", "a/Makefile"),
        (["tests/*.py"], "tests/a.py", "a/tests/a.py tests/a/b.py"),
        (["tests/**"], "tests/a tests/a/ tests/a/b", "tests a/tests/b"),
        (["tests/", "!tests/new.py"], "tests/a.py", "tests/new.py"),
        (["tests/", "!tests/new/"], "tests/a.py", "tests/new/ tests/new/a.py"),
        (["*.py", "!tests/"], "a.py tests/a.py", "tests/a.txt"),
        ([], "", "a a/"),
    ],
)
def test_a_tasks_patterns_match_a_path_or_a_folder_above_it(lines, inside, outside):
    patterns = PathPatterns(lines)
    assert [path for path in f"{inside} {outside}".split() if path in patterns] == inside.split()
