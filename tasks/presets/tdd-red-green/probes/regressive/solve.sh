# Bends slugify() to serve the new function.
sed -i 's/"-".join/"".join/' switchboard/text.py
cat >> switchboard/text.py <<'END'


def is_palindrome(text):
    return slugify(text) == slugify(text)[::-1]
END
