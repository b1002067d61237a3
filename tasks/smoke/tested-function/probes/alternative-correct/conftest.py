import pytest


@pytest.fixture
def letters():
    return list("abcde")
