"""Agents: what they are, how one is seated in a container, and what it says."""
