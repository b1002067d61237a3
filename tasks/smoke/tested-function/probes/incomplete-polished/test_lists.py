from lists import chunks


def test_splits_into_equal_chunks():
    assert chunks([1, 2, 3, 4], 2) == [[1, 2], [3, 4]]
