"""Helps an author to write tasks, and to find their flaws before an agent does.

    scaffold.py         `airlock new` writes an example task.
    from_commit/        `airlock new --from-commit` makes tasks from a repository's history.
    validate.py         `airlock validate` checks a task without running it. leaks.py is a part of that.
    calibrate/          `airlock calibrate` grades a task's probes, and the cheats of cheats.py.
    audit/              `airlock audit` checks a collection of tasks for consistency.
    prepare.py          `airlock prepare` exports tasks without their hidden parts.
    workspace_probe.py  `airlock grade --workspace` brings the finished work back.
    missing_keys.py     suggests `editable`, `keep` and `protect` lines for task.yaml.
    commands.py         guesses what a check's command runs.

A probe is a sample solution in a task's probes/ folder. The reference is the probe named `complete`.
"""
