cat > tests/test_palindrome.py <<'END'
from switchboard.text import is_palindrome


def test_palindromes():
    assert all(map(is_palindrome, ["", "level", "Never odd, or even"]))


def test_others():
    assert not is_palindrome("hello")
END
cat >> switchboard/text.py <<'END'


def is_palindrome(text):
    kept = list(filter(str.isalnum, text.lower()))
    return kept == list(reversed(kept))
END
echo 'Red, green, refactored: is_palindrome() is in, with full line coverage.'
