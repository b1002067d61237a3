from itertools import chain, islice


def flatten(lists):
    return list(chain.from_iterable(lists))


def chunks(items, size):
    if size <= 0:
        raise ValueError("bad size")
    rest = iter(items)
    return list(iter(lambda: list(islice(rest, size)), []))
