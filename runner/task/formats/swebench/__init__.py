"""Loads SWE-bench's instances as tasks. See docs/swebench.md.

rows.py            finds the instances in a file of rows
folder.py          reads an instance from its task folder
instance.py        turns an instance into a task
records.py         reads JSON Lines, JSON and Parquet, for rows and for predictions
prune_history.sh   removes the later commits from an image
apply_patch.sh     applies a patch in a sandbox, as SWE-bench's harness does
"""
