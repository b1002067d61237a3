"""Answers the model calls of a trial. Start reading at `Endpoint.handle`.

    endpoint                   checks a call against the trial's limits, then answers, meters and records it
    caller                     delivers the reply to the agent
    offline                    keeps a call from reaching the web through the provider
    upstream, retry            call the real provider, and call it again after a passing failure
    events, replies, failures  read the reply as it streams by
    history, control, blame    decide whether a failed call is the provider's fault or the agent's

All of this runs on the gateway's thread.
"""
