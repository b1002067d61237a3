"""Runs a program that speaks the Agent Client Protocol (ACP) on its stdin and stdout.

    session    runs the program for one prompt, and decides how that ended
    client     the host's side of the protocol, on the package agent-client-protocol
    updates    turns what the program reports into a trial's events

The package is slow to load, so only a trial of such a program imports these.
"""
