"""Runs commands in isolated containers, and moves files and an agent's Changes in and out of them.

The rest of Airlock sees only the `Backend` and `Sandbox` protocols of protocols.py. The package `docker`
implements them.
"""
