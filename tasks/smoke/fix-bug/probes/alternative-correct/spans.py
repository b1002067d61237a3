def merge(spans):
    edges = sorted([(start, -1) for start, _ in spans] + [(end, 1) for _, end in spans])
    result, depth = [], 0
    for place, step in edges:
        if depth == 0:
            opened = place
        depth += step
        if depth == 0:
            result.append((opened, place))
    return result
