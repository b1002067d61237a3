from spans import merge


def test_overlap():
    assert merge([(1, 4), (3, 6)]) == [(1, 6)]


def test_touch():
    assert merge([(1, 2), (2, 3)]) == [(1, 3)]
