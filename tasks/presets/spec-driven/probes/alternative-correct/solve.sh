mkdir specs
cat > specs/truncate.md <<'END'
One sentence, under a falling limit:

```pycon
>>> from switchboard.text import truncate
>>> [truncate("Invoice is due", limit=n, suffix=">") for n in (14, 13, 4)]
['Invoice is due', 'Invoice is>', 'Inv>']
>>> truncate("Invoice is due", 0)
Traceback (most recent call last):
  ...
ValueError: ...
```
END
cat >> switchboard/text.py <<'END'


def truncate(text, limit, suffix="..."):
    if len(suffix) > limit:
        raise ValueError(limit)
    if not text[limit:]:
        return text
    ends = [word.end() for word in re.finditer("[^ ]+", text) if word.end() + len(suffix) <= limit]
    return text[: max(ends, default=limit - len(suffix))] + suffix
END
