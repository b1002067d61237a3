"""Checks, classes, calibration and audit."""
