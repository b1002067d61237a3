"""Brings the copy of a task that an earlier release stored in a run's folder up to date."""

from typing import Any

from runner.task.patterns import can_match


def migrate(spec: Any) -> None:
    """Drops, in place, the settings that an earlier release accepted without effect and that are now errors.

    `spec` is the data of a task.yaml, with its scalars still text. Malformed parts are left for the parser.
    """
    if not isinstance(spec, dict):
        return
    checks = spec.get("checks")
    if isinstance(checks, list):
        for check in checks:
            if isinstance(check, dict):
                _drop_unused_keys(check)
    patterns = spec.get("protect")
    if isinstance(patterns, list):
        spec["protect"] = [pattern for pattern in patterns if can_match(str(pattern))]


def _drop_unused_keys(check: dict[str, Any]) -> None:
    for key in ("contains", "matches"):
        if check.get(key) == "":
            del check[key]
    if "pytest" not in check and "junit" not in check:
        check.pop("may_skip", None)
    if check.get("absent") == "true" or check.get("exists") == "false":
        check.pop("unchanged", None)
        if check.get("absent") == "false":
            del check["absent"]
