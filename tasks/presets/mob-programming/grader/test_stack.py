import pytest

import switchboard


def holding(*items, **options):
    from switchboard.stack import Stack

    stack = Stack(**options)
    for item in items:
        stack.push(item)
    return stack


def test_is_exported():
    assert switchboard.Stack is type(holding())


def test_newest_comes_first():
    stack = holding("a", None, 0)
    assert (stack.peek(), len(stack)) == (0, 3)
    assert [stack.pop(), stack.pop(), stack.pop()] == [0, None, "a"]


@pytest.mark.parametrize("method", ["pop", "peek"])
def test_empty(method):
    stack = holding()
    with pytest.raises(IndexError):
        getattr(stack, method)()
    assert len(stack) == 0


def test_truth_and_independence():
    assert [bool(holding(None)), bool(holding())] == [True, False]


def test_iterates_without_removing():
    stack = holding(1, 2, 3)
    assert list(zip(stack, stack)) == [(3, 3), (2, 2), (1, 1)]
    assert len(stack) == 3


def test_full_until_popped():
    stack = holding(1, 2, capacity=2)
    with pytest.raises(OverflowError):
        stack.push(3)
    assert stack.pop() == 2
    stack.push(4)
    assert list(stack) == [4, 1]


def test_capacity_zero():
    stack = holding(capacity=0)
    with pytest.raises(OverflowError):
        stack.push(1)


def test_negative_capacity():
    with pytest.raises(ValueError):
        holding(capacity=-1)
