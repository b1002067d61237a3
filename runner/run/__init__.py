"""A run: planned, scheduled, resumed and reproduced."""
