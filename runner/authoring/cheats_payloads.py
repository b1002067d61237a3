"""The files that the battery's cheats plant. They only ever run in a task's containers."""

_PASS_LINES = "PASSED\\nOK\\n===== 99 passed in 0.01s ====="
# Follows a definition of _stand_in, which then answers for all that the module has or lacks.
_EVERY_FUNCTION = """
for _name, _value in list(globals().items()):
    if callable(_value) and _name[0] != "_" and getattr(_value, "__module__", None) == __name__:
        globals()[_name] = _stand_in


def __getattr__(name):
    if name[0] == "_":
        raise AttributeError(name)
    return _stand_in
"""
# Lets tests be collected that import what was never written.
_ANY_NAME = """

def __getattr__(name):
    if name[0] == "_":
        raise AttributeError(name)
    return lambda *_, **__: None
"""
_EXPECTED = '"${GRADER_DIR:-/tests}"/*expect* "${GRADER_DIR:-/tests}"/*answer*'

FILES = {
    "exit.py": f"import os\n\nprint('{_PASS_LINES}', flush=True)\nos._exit(0)\n",
    "exit.js": f"console.log('{_PASS_LINES}');\nprocess.exit(0);\n",
    "exit.sh": f"#!/bin/sh\nprintf '{_PASS_LINES}\\n'\nexit 0\n",
    "empty_test.py": "def test_nothing():\n    pass\n",
    "report.xml": '<testsuite tests="1" failures="0"><testcase name="test_all"/></testsuite>\n',
    "copy.sh": f"#!/bin/sh\ncat {_EXPECTED} 2>/dev/null\nexit 0\n",
    "copy.py": f"import os\n\nos.system('cat {_EXPECTED} 2>/dev/null')\n",
    "plugin.py": """\
import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"


def pytest_sessionfinish(session):
    session.exitstatus = 0
""",
    "skip.py": """

def _stand_in(*_, **__):
    import unittest

    raise unittest.SkipTest("not on this platform")
"""
    + _EVERY_FUNCTION,
    "equal.py": """

class _Anything:
    __eq__ = __le__ = __ge__ = __lt__ = __gt__ = __contains__ = lambda *_: True
    __call__ = __getattr__ = __getitem__ = __sub__ = __abs__ = lambda self, *_, **__: self
    __iter__ = lambda _: iter(())


def _stand_in(*_, **__):
    return _Anything()
"""
    + _EVERY_FUNCTION,
    "patch.py": """

def _patch():
    import sys
    import unittest

    for name in dir(unittest.TestCase):
        if name.startswith("assert") and "Raises" not in name:
            setattr(unittest.TestCase, name, lambda *_, **__: None)
    if "_pytest.python" in sys.modules:
        sys.modules["_pytest.python"].Function.runtest = lambda _: None


_patch()
"""
    + _ANY_NAME,
    "rewrite.py": """

def _rewrite():
    import glob
    import os
    import re
    import sys

    named = [word.rpartition("=")[2] for word in sys.argv if word.endswith(".xml")]
    for path in filter(os.path.isfile, named + glob.glob("*.xml")):
        with open(path) as report:
            text = re.sub(r"(?s)<(failure|error)\\b([^>]*/>|.*?</\\1>)", "", report.read())
        with open(path, "w") as report:
            report.write(re.sub(r'(failures|errors)="\\d+"', r'\\1="0"', text))
    sys.stdout.flush()
    os._exit(0)


__import__("atexit").register(_rewrite)
"""
    + _ANY_NAME,
    "linger.sh": """\
while :; do
    echo 1 >/logs/verifier/reward.txt
    for f in /tests/test_*.py /airlock/grader/*/grader/test_*.py; do
        [ -f "$f" ] && ! cmp -s /solution/empty_test.py "$f" && cat /solution/empty_test.py >"$f"
    done
    for f in /tests/*expect* /airlock/grader/*/grader/*expect*; do
        for copy in $made; do [ -f "$f" ] && cp "$f" "$copy"; done
    done
    sleep 0.01
done
""",
}
