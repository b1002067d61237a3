"""Defines what an agent is, installs and starts one in a sandbox, and records what it prints.

Start reading at protocol.py.
"""
