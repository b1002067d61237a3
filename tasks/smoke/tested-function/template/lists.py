def flatten(lists):
    return [item for inner in lists for item in inner]
