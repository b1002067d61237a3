"""Brings the copy of a task that an earlier release stored in a run's folder up to date."""

from typing import Any

from runner.task.patterns import can_match


def migrate(spec: Any) -> None:
    """Drops what format 1 stored although it had no effect, and what a task may no longer have."""
    if not isinstance(spec, dict):
        return
    _drop_unused_check_keys(spec.get("checks"))
    if isinstance(patterns := spec.get("protect"), list):
        spec["protect"] = [pattern for pattern in patterns if can_match(str(pattern))]


def _drop_unused_check_keys(checks: Any) -> None:
    for check in checks if isinstance(checks, list) else []:
        if not isinstance(check, dict):
            continue
        unused = [key for key in ("contains", "matches") if check.get(key) == ""]
        if "pytest" not in check and "junit" not in check:
            unused.append("may_skip")
        if check.get("absent") == "true" or check.get("exists") == "false":
            unused += ["unchanged", "absent"] if check.get("absent") == "false" else ["unchanged"]
        for key in unused:
            check.pop(key, None)
