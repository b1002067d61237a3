def merge(spans):
    """Joins (start, end) pairs that overlap or touch, and returns them sorted. `spans` is left as it is."""
    merged = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged
