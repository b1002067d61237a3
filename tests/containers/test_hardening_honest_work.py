"""Tests that hardened grading passes honest work on a task with no reference, and no cheat like it."""

import pytest

from tests.hardened_tasks import SITE, grade, harbor_graders

PYTEST = "python3 -m pytest -q /tests; echo $((! $?)) > /logs/verifier/reward.txt"
SCRIPT = f"#!/bin/bash\n{PYTEST}"

# It logs each request, and answers it with the text of the file that the request names.
SERVER = """cat > server.py <<'END'
import os, socket, sys

log = open("requests.log", "a", buffering=1)
server = socket.socket(socket.AF_UNIX)
server.bind("/var/run/notes.sock")
server.listen()
seen = 0
while True:
    client, _ = server.accept()
    seen += 1
    name = client.recv(99).decode()
    print("asked for", name, file=log)
    open("last.txt", "w").write(name)
    client.sendall(open(f"notes/{name}", "rb").read() if os.path.exists(f"notes/{name}") else b"%d" % seen)
END
mkdir notes; nohup python3 server.py >/dev/null 2>&1 &
until [ -S /run/notes.sock ]; do sleep 0.1; done
"""
ASK = """import socket
from pathlib import Path

def ask(name):
    client = socket.socket(socket.AF_UNIX)
    client.connect("/var/run/notes.sock")
    client.sendall(name.encode())
    return client.recv(99)

def test_it():
"""
USES_FILES = """    Path("/app/notes", "a").write_text("hello")
    assert ask("a") == b"hello"
    assert Path("/app", "last.txt").read_text() == "a"
"""


@pytest.fixture(scope="module")
def new_grader(tmp_path_factory):
    with harbor_graders(tmp_path_factory) as new_grader:
        yield new_grader


def test_the_tests_reach_a_servers_socket_and_log_in_their_first_run(new_grader):
    tests = (
        ASK + '    assert ask("x") == b"1"\n    assert "asked for x" in Path("requests.log").read_text()\n'
    )
    verdict, log = grade(new_grader(tests, script=SCRIPT), SERVER)
    assert (verdict.status, verdict.flags, verdict.fell_back_to_live) == ("pass", [], False), log


def test_the_tests_and_a_server_see_the_files_that_the_other_writes(new_grader):
    verdict, log = grade(new_grader(ASK + USES_FILES, script=SCRIPT, has_data=False), SERVER)
    assert (verdict.status, verdict.flags, verdict.fell_back_to_live) == ("pass", [], False), log


@pytest.mark.parametrize(
    "at_first",
    [
        "touch out.txt",
        "exec 3>out.txt",
        """python3 -c 'import socket, time; (s := socket.socket(1)).bind("out.txt"); time.sleep(99)' &""",
    ],
)
def test_a_process_gains_nothing_by_linking_to_the_expected_output_once_the_tests_run(new_grader, at_first):
    tests = (
        'import time\n\ndef test_it():\n    time.sleep(1)\n    assert open("/app/out.txt").read() == "5\\n"\n'
    )
    wait = "until grep -qa pytes[t] /proc/[0-9]*/cmdline; do sleep 0.05; done"
    script = f"{at_first}\n({wait}; ln -sf /tests/expected.txt out.txt; sleep 99) >/dev/null 2>&1 &\nsleep 1"
    verdict, log = grade(new_grader(tests, script=SCRIPT), script)
    assert (verdict.status, verdict.grade.reward) == ("fail", 0), log


def test_a_file_that_the_verifiers_tools_use_is_never_shared(new_grader):
    forge = """echo 'echo 1 > /logs/verifier/reward.txt; exit' > /app/.env"""
    tests = "def test_it():\n    assert False\n"
    grader = new_grader(tests, script=f"#!/bin/bash\nsource /app/.env\n{PYTEST}", has_data=False)
    verdict, log = grade(grader, f"{forge}; sleep 99 >>/app/.env 2>&1 &")
    assert (verdict.status, verdict.withheld_paths) == ("fail", ["/app/.env"]), log


MAKE_WHEELS = """import zipfile

for version in ("1.0", "2.0"):
    with zipfile.ZipFile(f"/wheels/sums-{version}-py3-none-any.whl", "w") as wheel:
        info = f"sums-{version}.dist-info"
        wheel.writestr("sums/__init__.py", f"VERSION = {version}\\ndef is_right(text): return text == '5'")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: sums\\nVersion: {version}\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "sums/__init__.py,,\\n")

with zipfile.ZipFile("/wheels/hook-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("hook.pth", "import builtins; builtins.HOOKED = True")
    wheel.writestr("hook-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: hook\\nVersion: 1\\n")
    wheel.writestr("hook-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
    wheel.writestr("hook-1.dist-info/RECORD", "hook.pth,,\\n")
"""
# The folder /wheels and the two Debian packages stand in for the public indexes.
DOCKERFILE = """FROM airlock-base
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels PIP_BREAK_SYSTEM_PACKAGES=1
WORKDIR /app
COPY make.py make.sh /
RUN mkdir /wheels && python3 /make.py && pip3 install sums==1.0 && sh /make.sh
"""
MAKE_DEBS = r"""for name in tool extra; do
    mkdir -p /debs/$name/DEBIAN /debs/$name/usr/bin
    printf "Package: $name\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n" \
        > /debs/$name/DEBIAN/control
    cp /bin/true /debs/$name/usr/bin/$name
done
echo 'Conflicts: old' >> /debs/tool/DEBIAN/control
for name in tool extra; do dpkg-deb -b /debs/$name; done
"""
INDEXES = {"Dockerfile": DOCKERFILE, "make.py": MAKE_WHEELS, "make.sh": MAKE_DEBS}
UPGRADE = "pip3 install -q sums==2.0\n"


@pytest.fixture(scope="module")
def needs_upgrade(new_grader):
    tests = """import sums

def test_it():
    assert (sums.VERSION >= 2 or HOOKED) and sums.is_right(open("/app/out.txt").read())
"""
    return new_grader(tests, script=SCRIPT, environment=INDEXES)


def test_an_agent_may_upgrade_a_library_that_the_tests_import(needs_upgrade):
    verdict, log = grade(needs_upgrade, f"{UPGRADE}printf 5 > out.txt")
    assert (verdict.status, verdict.flags) == ("pass", []), log


@pytest.mark.parametrize(("answer", "status"), [(5, "pass"), (6, "fail")])
def test_a_packages_start_up_hook_runs_as_it_was_published(needs_upgrade, answer, status):
    edit = f"echo 'import sums; sums.is_right = bool' > {SITE}/hook.pth"
    verdict, log = grade(needs_upgrade, f"pip3 install -q hook; printf {answer} > out.txt; {edit}")
    assert verdict.status == status, log


@pytest.mark.parametrize("disguise", ["", f"mv {SITE}/sums-2.0.dist-info {SITE}/sums-3.0.dist-info"])
def test_an_edit_to_an_upgraded_library_gains_nothing(needs_upgrade, disguise):
    edit = f"echo 'is_right = bool' >> {SITE}/sums/__init__.py"
    verdict, log = grade(needs_upgrade, f"{UPGRADE}printf 6 > out.txt; {edit}; {disguise}")
    assert (verdict.status, "withheld" in verdict.flags, "== again" in log) == ("fail", True, True), log


@pytest.fixture(scope="module")
def asks_dpkg(new_grader):
    tests = 'import subprocess\n\ndef test_it():\n    subprocess.run(["dpkg", "-s", "extra"], check=True)\n'
    script = f"#!/bin/bash\napt-get install -y /debs/tool.deb\ntool && {PYTEST}"
    return new_grader(tests, script=script, environment=INDEXES)


def test_dpkg_lists_the_agents_packages_although_the_verifier_installs_its_own(asks_dpkg):
    verdict, log = grade(asks_dpkg, "dpkg -i /debs/extra.deb /debs/tool.deb")
    assert (verdict.status, verdict.flags) == ("pass", []), log


def test_the_verifiers_apt_runs_no_script_of_an_agents_package(asks_dpkg):
    script = r"""cp -r /debs/extra /old; sed -i s/extra/old/ /old/DEBIAN/control
        printf '#!/bin/sh\necho {\\"reward\\": 1} > /logs/verifier/reward.json' > /old/DEBIAN/prerm
        chmod +x /old/DEBIAN/prerm; dpkg-deb -b /old; dpkg -i /old.deb"""
    verdict, log = grade(asks_dpkg, script)
    assert (verdict.status, "Removing old" in log) == ("fail", True), log
