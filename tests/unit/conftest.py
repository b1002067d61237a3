from contextlib import ExitStack

import pytest

from runner.gateway.gateway import Access, Gateway
from runner.gateway.providers import PROVIDERS
from tests.provider import Provider, local_session


@pytest.fixture
def serve(monkeypatch):
    """Starts a provider, and a session of the test's one gateway."""
    with ExitStack() as stack:
        gateway = stack.enter_context(Gateway())

        def start(*replies, **access):
            provider = stack.enter_context(Provider(*replies))
            for name, value in provider.env.items():
                monkeypatch.setenv(name, value)
            access = Access(**{"providers": list(PROVIDERS)} | access)
            return provider, stack.enter_context(local_session(gateway, access))

        yield start
