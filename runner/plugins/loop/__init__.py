"""The multi-model loop. entry.py sets one up, and work.py runs it."""

from runner.extensions import Plugin

PLUGIN = Plugin()
