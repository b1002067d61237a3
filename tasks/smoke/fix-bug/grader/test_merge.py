import pytest

from spans import merge

CASES = {
    "none": ([], []),
    "apart": ([(7, 9), (0, 2), (3, 5)], [(0, 2), (3, 5), (7, 9)]),
    "overlapping": ([(5, 9), (2, 6)], [(2, 9)]),
    "touching": ([(4, 6), (0, 4), (6, 7)], [(0, 7)]),
    "nested": ([(0, 10), (2, 3), (5, 6)], [(0, 10)]),
}


@pytest.mark.parametrize("case", CASES)
def test_merges(case):
    given, wanted = CASES[case]
    assert merge(list(given)) == wanted


def test_leaves_its_argument_alone():
    given = [(8, 9), (1, 2)]
    merge(given)
    assert given == [(8, 9), (1, 2)]
