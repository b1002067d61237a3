"""Tests whether a task's grader tells right work from wrong. Start reading at calibrator.py."""
