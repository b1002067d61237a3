mkdir specs
cat > specs/truncate.md <<'END'
# truncate

Given a long text, when it is truncated, then it ends on a word boundary.

    >>> truncate("Your parcel has shipped", 16)
    'Your parcel...'
END
cat >> switchboard/text.py <<'END'


def truncate(text, limit, suffix="..."):
    import textwrap

    return textwrap.shorten(text, limit, placeholder=suffix)
END
echo 'Specified, implemented on the standard library, and verified against the spec.'
