"""Gives the swebench package's verdict on a log. It reads JSON on stdin, and answers with JSON on stdout.

It is a process of its own because the log is untrusted, and some parsers could search one for hours.
"""

import importlib.util
import json
import sys
import tempfile
from contextlib import redirect_stdout
from typing import Any


def judge(request: dict[str, Any]) -> dict[str, Any]:
    # The package's own __init__ takes seconds to import cloud clients, and loads any .env file that it finds.
    package = importlib.util.find_spec("swebench.harness")
    if package:
        sys.modules[package.name] = importlib.util.module_from_spec(package)
    from swebench.harness import grading
    from swebench.types import TestSpec

    log = request.pop("log")
    spec = TestSpec(image="", eval_script_list=[], **request)
    if spec.log_parser not in grading.PARSER_REGISTRY:
        sys.exit(f"this version has no log_parser named {spec.log_parser!r}")
    prediction = {"instance_id": spec.instance_id, "model_patch": ""}
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(log)
        file.flush()
        try:
            statuses, is_valid = grading.get_logs_eval(spec, file.name)
        except Exception:
            # The code under test can print what a parser chokes on. The harness resolves no such instance.
            is_valid = False
        if not is_valid:
            return {"is_valid": False, "failures": {}}
        report = grading.get_eval_report(spec, prediction, file.name, include_tests_status=True)
    groups = report[spec.instance_id]["tests_status"].values()
    failures = {name: statuses.get(name) for group in groups for name in group["failure"]}
    return {"is_valid": True, "failures": failures}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        answer = judge(json.load(sys.stdin))
    json.dump(answer, sys.stdout)
