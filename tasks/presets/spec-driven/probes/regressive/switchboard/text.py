def truncate(text, limit, suffix="..."):
    return text if len(text) <= limit else text[: limit - len(suffix)] + suffix
