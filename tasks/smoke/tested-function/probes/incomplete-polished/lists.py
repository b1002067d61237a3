def flatten(lists):
    return [item for inner in lists for item in inner]


def chunks(items, size):
    if size < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    return [items[start : start + size] for start in range(0, len(items), size)]
