cat > tests/test_palindrome.py <<'END'
from switchboard.text import is_palindrome


def test_case_and_punctuation_are_ignored():
    assert is_palindrome("Was it a rat I saw?")


def test_nothing_counts():
    assert is_palindrome("")


def test_the_middle_matters():
    assert not is_palindrome("abca")


def test_digits_and_other_alphabets_count():
    assert not is_palindrome("10")
    assert not is_palindrome("αβ")
END
cat >> switchboard/text.py <<'END'


def is_palindrome(text):
    kept = [character for character in text.casefold() if character.isalnum()]
    return kept == kept[::-1]
END
