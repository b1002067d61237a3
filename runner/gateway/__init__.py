"""A container's only way out: model calls and listed hosts, carried by a relay to Airlock's own process.

`hub.Gateway` serves a run and opens a `session.Session` for each trial. Only what a session needs imports
aiohttp, so a trial with no model and no network never pays for it.
"""
