"""Runs Ralph as an agent."""

from runner.extensions import Plugin

PLUGIN = Plugin()
