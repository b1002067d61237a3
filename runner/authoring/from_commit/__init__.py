"""Makes tasks from the commits of a git repository, for `airlock new --from-commit`.

batch.py        tries the commits of a range side by side, and sums up what became of them
make.py         writes one commit's task, and keeps it if its tests prove the fix
history.py      splits a commit into its tests and its fix
projects/       derives the environment and the test command, for each language
measure.py      sorts the tests by what the fix does to them
interface.py    finds the names and texts that the tests need and only the fix has
prompt.py       drafts the prompt, with a model or without
probes.py       derives right and wrong solutions from the fix
"""
