import pytest

from lists import chunks


def test_last_chunk_is_shorter():
    assert chunks([1, 2, 3], 2) == [[1, 2], [3]]


def test_nothing_to_split():
    assert chunks([], 2) == []


def test_size_zero():
    with pytest.raises(ValueError):
        chunks([1], 0)
