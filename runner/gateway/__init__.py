"""Gives a container its only way out: model calls and listed hosts, through Airlock's own process.

A `Gateway` serves a whole run, and each container gets a `Session`. A relay listens on the container's
loopback and passes every connection to that session. Model calls go to its `Endpoint`, which adds the real
key, and all other traffic goes to its `Proxy`.

    gateway, session                    what a run's trials share, and what one container gets
    relay, relay_container              the way out of the container
    proxy, through_proxy                the way to listed hosts, also behind the host's own proxy
    calls, providers                    the calls, and the APIs that they go to
    model_names, model_api              which names mean one model, and which API it needs
    question                            calls that Airlock makes for itself, such as a judge's
    routes/                             the services that serve those models, and their credentials
    server/                             forwarding, retries, and whose fault a failed call is
    meter, prices                       tokens and their cost
    recording, replay                   storing a trial's calls, and answering from them later
    script, scripted, scripted_replies  the scripted model

Only `session` and `server/` import aiohttp, which is slow to load. A trial with no model and no list of hosts
imports neither.
"""
