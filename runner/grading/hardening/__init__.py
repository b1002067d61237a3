"""Keeps an agent from influencing a Harbor verifier by any means other than its work.

Before a task's first trial, `trace` runs the verifier under strace to find its `Dependencies`: the programs,
libraries and settings that it uses or looks for. `policy` then grades the reference solution to find which
`Policy` honest work needs. For each submission, `reverts` chooses the agent's changes to undo, and the mode
in modes/hardened.py runs the verifier without them. If that fails, `evidence` decides whether it was a cheat.
Apart from that, `downloads` saves what the verifier downloads.
"""
