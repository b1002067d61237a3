"""Makes up a small SWE-bench instance, in which add() subtracts, and the image that it needs."""

import difflib
import json

from tests.support import BROKEN_ADD, FIXED_ADD, append, write_files

OLD_TESTS = "from calc import add, neg\n\n\ndef test_neg():\n    assert neg(2) == -2\n"
FIX_TEST = "tests/test_add.py::test_add"
KEPT_TEST = "tests/test_calc.py::test_neg"
_PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "calc"
version = "1"
"""
_EVAL_SCRIPT = """\
#!/bin/bash
set -uxo pipefail
source /opt/miniconda3/bin/activate
conda activate testbed
cd /testbed
git -c core.fileMode=false diff {base_commit}
{install}
git checkout {base_commit} tests/test_calc.py
git apply -v - <<'EOF_1'
{test_patch}
EOF_1
: '>>>>> Start Test Output'
python -m pytest -rA -p no:cacheprovider tests
: '>>>>> End Test Output'
git checkout {base_commit} tests/test_calc.py
"""
# The fix stays in the image under every name that git has for keeping a commit.
IMAGE_SETUP = f"""\
set -e
python3 -m venv --without-pip --system-site-packages /opt/miniconda3/envs/testbed
mkdir -p /opt/miniconda3/bin src tests
echo 'conda() {{ PATH=/opt/miniconda3/envs/$2/bin:$PATH; }}' >/opt/miniconda3/bin/activate
git init -q -b main && git config user.name test && git config user.email test@localhost
{append("pyproject.toml", _PYPROJECT)}
printf 'build/\\n*.cfg\\n' >.gitignore
git add -A && git commit -qm First && git tag -am Old v1
{append("src/calc.py", BROKEN_ADD.rstrip())}
{append("tests/test_calc.py", OLD_TESTS.rstrip())}
echo tracked >src/ignored.cfg
git add -Af && git commit -qm Base && git tag base
sed -i 's/a - b/a + b/' src/calc.py
git commit -qam 'The real fix' && git tag -am New v2 && git branch next
git remote add origin /nowhere && git update-ref refs/remotes/origin/main HEAD
git gc -q && git reset -q --hard base
sed -i 's/a - b/a + b # loose/' src/calc.py && git stash -q
echo 'set up' >setup.txt && git add setup.txt && git commit -qm SWE-bench
"""


def diff(path, before, after):
    """Returns a patch of one file. `before` is empty for a new one."""
    header = f"diff --git a/{path} b/{path}\n" + ("" if before else "new file mode 100644\n")
    names = (f"a/{path}" if before else "/dev/null", f"b/{path}")
    return header + "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), *names))


GOLD_PATCH = diff("src/calc.py", BROKEN_ADD, FIXED_ADD)
TEST_PATCH = diff(
    "tests/test_add.py", "", "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
)


def row(instance_id="made__calc-1", base_commit="0" * 40, install="export PYTHONPATH=src", **fields):
    return {
        "instance_id": instance_id,
        "repo": "made/calc",
        "version": "1.10",
        "base_commit": base_commit,
        "problem_statement": "add() subtracts — née plus.\n",
        "hints_text": "Swap the sign.",
        "patch": GOLD_PATCH,
        "test_patch": TEST_PATCH,
        "FAIL_TO_PASS": json.dumps([FIX_TEST]),
        "PASS_TO_PASS": json.dumps([KEPT_TEST]),
        "image": "made/calc:latest",
        "eval_script": _EVAL_SCRIPT.format(base_commit=base_commit, install=install, test_patch=TEST_PATCH),
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
    } | fields


def write_lines(file, *records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def write_folder(folder, fields, files=None):
    """Writes a row as one of SWE-bench's task folders."""
    fields = dict(fields)
    tests = {name: json.loads(fields.pop(name)) for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    parts = {
        "tests.json": json.dumps(tests),
        "problem_statement.md": fields.pop("problem_statement"),
        "hints.md": fields.pop("hints_text"),
        "gold.patch": fields.pop("patch"),
        "test.patch": fields.pop("test_patch"),
        "eval.sh": fields.pop("eval_script"),
    }
    parts["task.yaml"] = "".join(f"{name}: {json.dumps(value)}\n" for name, value in fields.items())
    return write_files(folder, parts | (files or {}))
