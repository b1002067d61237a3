"""Holds the built-in plug-ins. The core finds them through `runner.extensions`, and never imports them.

Ralph and the loop drive other agents, and call such an agent a "backend", as Ralph does. That has nothing to
do with the core's `Backend`, which starts sandboxes. In their packages, a variable for one of those is always
named `sandbox_backend`.
"""
