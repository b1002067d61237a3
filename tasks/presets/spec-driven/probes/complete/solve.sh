mkdir specs
cat > specs/truncate.md <<'END'
# truncate

The suffix must fit.

    >>> truncate("hi", 2)
    Traceback (most recent call last):
    ValueError: the limit is shorter than the suffix

Short texts are untouched.

    >>> truncate("Paid", 4)
    'Paid'

Longer ones end after a whole word.

    >>> truncate("Your parcel has shipped", 16)
    'Your parcel...'

A word is split only when there is no other way.

    >>> truncate("Congratulations", 7)
    'Cong...'
END
cat >> switchboard/text.py <<'END'


def truncate(text, limit, suffix="..."):
    room = limit - len(suffix)
    if room < 0:
        raise ValueError("the limit is shorter than the suffix")
    if len(text) <= limit:
        return text
    words = text[: room + 1].rpartition(" ")[0].rstrip(" ")
    return (words or text[:room]) + suffix
END
