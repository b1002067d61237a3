import pytest

import lists


def test_chunks(letters):
    assert [len(chunk) for chunk in lists.chunks(letters, 2)] == [2, 2, 1]
    assert not lists.chunks([], 1)
    pytest.raises(ValueError, lists.chunks, letters, -1)
