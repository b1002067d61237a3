"""Makes tasks from the commits of a git repository, for `airlock new --from-commit`.

history.py splits a commit into its tests and its fix, draft.py derives a task's settings from those, and
probes.py derives its probes. make.py writes the task, and keeps it if its tests prove the fix.
"""
