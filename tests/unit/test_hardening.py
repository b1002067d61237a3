"""Tests the parts of hardened grading that need no engine."""

import os
import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from runner.grading.hardening import strace
from runner.grading.hardening.dependencies import FileListing
from runner.grading.hardening.policy import policy_of_reference
from runner.grading.hardening.records import Dependencies, Policy, Reverts
from runner.grading.hardening.task_text import TaskText
from runner.grading.rules import Reason
from runner.task.tree import Entry

LOG = r"""7 execve("/usr/bin/python3", 0x7ffd, 0x7ffd) = 0
7 openat(AT_FDCWD</app>, "uv.toml", O_RDONLY) = -1 ENOENT (No such file or directory)
7 openat(3</etc/apt>, "apt.conf", O_RDONLY) = 4</etc/apt/apt.conf>
7 newfstatat(4</etc/apt/apt.conf>, "", 0x7ffd, AT_EMPTY_PATH) = 0
7 getdents64(3</etc/apt/apt.conf.d>, 0x55, 32768) = 96
7 write(2<pipe:[1]>, "import time:        52 |         52 |     org.python\n", 50) = 50
7 chdir("/srv") = 0
7 access("run.sh", X_OK) = 0
7 symlink("/not/looked/up", "link") = 0
7 +++ exited with 0 +++"""


def test_the_log_gives_what_a_process_ran_read_and_looked_for():
    assert strace.read_log(LOG.splitlines(), "/") == [
        strace.Process(
            looked_up={"/usr/bin/python3", "/app/uv.toml", "/etc/apt/apt.conf", "/srv", "/srv/run.sh"},
            missing={"/app/uv.toml"},
            opened={"/etc/apt/apt.conf"},
            executed={"/usr/bin/python3"},
            listed={"/etc/apt/apt.conf.d"},
            imported={"org"},
        )
    ]


def test_any_file_name_survives_the_log():
    rng = random.Random(1)
    for _ in range(300):
        name = "/" + "".join(rng.choices('ab "\\)=<>,é任\n', k=rng.randint(1, 8)))
        escaped = "".join(
            chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in name.encode()
        )
        (process,) = strace.read_log([f'1 stat("{escaped}", 0x1) = -1 ENOENT (No such file)'], "/")
        assert process.missing == {name}


def test_a_route_ends_where_the_kernel_does(tmp_path):
    rng = random.Random(2)
    root = tmp_path.resolve()
    listing = FileListing()
    names = ["a", "a/b", "c"]
    for name in names:
        (root / name).mkdir()
    for number in range(20):
        link = root / rng.choice(["", "a", "a/b", "c"]) / f"link{number}"
        target = root / rng.choice(names)
        link.symlink_to(rng.choice([target, os.path.relpath(target, link.parent)]))
        listing.add(str(link), link_target=os.readlink(link))
        names.append(str(link.relative_to(root)))
    for name in names:
        for path in (f"{root}/{name}", f"{root}/{name}/../x"):
            assert listing.real(path) == os.path.realpath(path)


def test_a_loop_of_links_ends():
    listing = FileListing(link_targets={"/a": "b", "/b": "/a"})
    assert {"/a", "/b"} <= set(listing.route("/a/x"))


def text_of(prompt="", **tests):
    grader = {name.replace("_", "."): Entry(text.encode()) for name, text in tests.items()}
    return TaskText(SimpleNamespace(grader=grader, spec=SimpleNamespace(prompt=prompt)), "/app", "/root")


def test_comments_docstrings_and_sourced_files_name_no_work():
    script = "source $HOME/.local/bin/env\ncp ~/out.txt /logs  # not uv.toml"
    text = text_of(test_sh=script, test_py='"""See conftest.py."""\nimport os.path\nopen("/app/a.csv")')
    assert text.test_words == {"cp", "/root/out.txt", "/logs", "/app/a.csv"}
    assert text.imports == {"os.path"}


def test_a_scripts_commands_are_freed_from_its_conditions():
    script = "set -e\nif [ -f x ]; then\n  cd /app && pytest \\\n -q || exit 1\nfi"
    assert [command.split() for command in text_of(test_sh=script).commands()] == [
        ["[", "-f", "x", "]"],
        ["cd", "/app"],
        ["pytest", "-q"],
        ["fi"],
    ]


CURL, SETTING = "/usr/bin/curl", "/etc/app.conf"


@pytest.mark.parametrize(
    ("has_processes", "passes", "expected"),
    [
        (False, lambda policy: True, Policy()),
        (False, lambda policy: False, None),
        (False, lambda policy: SETTING in policy.allowed, Policy(allowed={SETTING})),
        (False, lambda policy: CURL in policy.allowed, Policy(allowed={CURL, SETTING})),
        (False, lambda policy: not policy.watches_pytest, Policy(watches_pytest=False)),
        (True, lambda policy: policy.placement != "apart", Policy(placement="beside")),
        (True, lambda policy: policy.placement == "live", Policy(placement="live")),
        (False, lambda policy: policy.placement == "live", Policy(placement="live")),
    ],
)
def test_the_policy_is_the_strictest_that_the_reference_passes(has_processes, passes, expected):
    undone = dict.fromkeys([CURL, SETTING], Reason.VERIFIER)
    reverts = Reverts(Dependencies(programs={CURL}), "apart", watches_pytest=True, paths=undone)
    submission = SimpleNamespace(live=SimpleNamespace(has_processes=has_processes))
    policy = policy_of_reference(
        lambda: nullcontext(submission), lambda _, policy: (passes(policy), reverts), may_see_processes=True
    )
    assert policy == expected
