"""Loads tasks. Each format has a module whose `load` turns a folder into a `Task`."""
