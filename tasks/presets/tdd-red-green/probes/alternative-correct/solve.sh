cat > tests/conftest.py <<'END'
import pytest

KNOWN = {"...": True, "Top spot!": True, "test": False, "7x8": False, "äö": False}


@pytest.fixture(params=KNOWN.items())
def example(request):
    return request.param
END
cat > tests/test_palindrome.py <<'END'
import switchboard.text


def test_example(example):
    print("trying", example)
    assert switchboard.text.is_palindrome(example[0]) == example[1]
END
cat >> switchboard/text.py <<'END'


def is_palindrome(text):
    bare = re.sub(r"[\W_]", "", text).lower()
    return all(a == b for a, b in zip(bare, reversed(bare)))
END
