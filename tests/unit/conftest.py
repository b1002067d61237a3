"""Defines the fixtures that the gateway's unit tests share."""

from contextlib import ExitStack

import pytest

from runner.gateway.gateway import Access, Gateway
from runner.gateway.providers import PROVIDERS
from tests.provider import Provider, RelayThread, local_session


@pytest.fixture
def serve(monkeypatch):
    """Yields a function that starts a mock provider and a session, and returns both.

    Its arguments are the provider's replies and the fields of `Access`. All sessions of a test share one
    gateway, as the trials of a run do, and they all call the provider that was started last.
    """
    with ExitStack() as stack:
        gateway = stack.enter_context(Gateway())

        def start(*replies, start_relay=RelayThread, **access_fields):
            provider = stack.enter_context(Provider(*replies))
            for name, value in provider.env.items():
                monkeypatch.setenv(name, value)
            access_fields.setdefault("providers", list(PROVIDERS))
            session = stack.enter_context(local_session(gateway, Access(**access_fields), start_relay))
            return provider, session

        yield start
