import spans


def test_inner_span_vanishes():
    assert spans.merge([(1, 9), (2, 3)]) == [(1, 9)]
