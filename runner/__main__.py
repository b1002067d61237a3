"""Runs the `airlock` command as `python -m runner`."""

from runner.cli import main

main(prog_name="airlock")
