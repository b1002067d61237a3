"""Defines what a task is, finds tasks, and loads them from each supported format."""
