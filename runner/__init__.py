"""Airlock benchmarks coding agents in containers. docs/architecture.md has a map of this package."""

__version__ = "0.1.0"
