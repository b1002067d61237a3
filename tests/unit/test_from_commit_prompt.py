"""Tests the prompt of a task from a commit: it gives what the tests need, and not the fix."""

import pytest

from runner.authoring.from_commit.interface import required_interface
from runner.authoring.from_commit.probes import incomplete_fixes
from runner.authoring.from_commit.prompt import PromptWriter
from runner.results import CheckResult
from tests.commits import commit_parts

OLD = {"shop.py": "def total(prices):\n    return sum(prices)\n", "tests/test_shop.py": "import shop\n"}
NEW = '''class EmptyCart(ValueError):
    """Says that nothing was bought."""

def total(prices, *, discount=0):
    """Never mind this sentence."""
    if not prices:
        raise EmptyCart(f"The cart {prices} holds no item at all.")
    return _reduced(sum(prices), discount)

def _reduced(amount, share):
    return amount * (1 - share) // 1
'''
FIX_LINE = "return amount * (1 - share) // 1"
FAILURE = CheckResult(name="test_empty", passed=False, detail="def test_empty():\nE   Failed: DID NOT RAISE")


def parts_with(test):
    return commit_parts(OLD, {"shop.py": NEW, "tests/test_shop.py": test})


def prompt(message, *drafts):
    asked = []

    def ask(request):
        asked.append(request)
        return drafts[len(asked) - 1]

    parts = parts_with("with raises(shop.EmptyCart):\n    shop.total([])\n")
    return PromptWriter(message, parts, [FAILURE]).write(ask if drafts else None), asked


def test_the_names_are_those_that_the_tests_use_and_only_the_fix_has():
    names = required_interface(parts_with("amount = shop.total([1], discount=1)\nshop.EmptyCart\n")).names
    assert names == [
        "`class EmptyCart(ValueError)` in `shop.py`: Says that nothing was bought.",
        "`def total(prices, *, discount=0)` in `shop.py`",
    ]


@pytest.mark.parametrize(
    ("text", "is_needed"),
    [
        ("The cart [] holds no item at all.", True),
        ("holds no item", True),
        (r"cart .* holds no (item|thing)", True),
        (r"\[\] holds no", True),
        ("an input of the test's own", False),
        ("Never mind this sentence.", False),
        ("prices", False),
    ],
)
def test_a_text_is_needed_if_it_matches_what_only_the_fix_writes(text, is_needed):
    assert required_interface(parts_with(f"check({text!r})\n")).texts == [text] * is_needed


def test_a_declaration_in_another_language_is_given_whole():
    changes = {
        "a.go": "// Compare orders.\nfunc Compare(a, b ID) int {\n}\n",
        "tests/a_test.go": "Compare(x, y)",
    }
    assert required_interface(commit_parts({"a.go": ""}, changes)).names == [
        "`func Compare(a, b ID) int` in `a.go`: Compare orders."
    ]


def test_a_draft_without_a_model_has_the_symptom_and_neither_references_nor_code():
    found, _ = prompt(
        f"Refuse an empty cart (#2246)\n\n* Refuse an empty cart\n\nclose #2245\nUse `{FIX_LINE}`."
    )
    assert found.text.startswith("Refuse an empty cart\n\n## What goes wrong") and not found.is_model_written
    assert "DID NOT RAISE" in found.text and "class EmptyCart" in found.text and "share" not in found.text


def test_a_model_sees_the_failure_but_not_the_fix_and_gets_a_second_try():
    found, asked = prompt("Refuse an empty cart", f"Write `{FIX_LINE}`.", "An empty cart costs 0.")
    assert found.is_model_written and found.text.startswith("An empty cart costs 0.\n\n## Required interface")
    assert "DID NOT RAISE" in asked[0] and "_reduced" not in asked[0]


def test_drafts_that_give_the_fix_away_are_not_used():
    found, _ = prompt("Refuse an empty cart", FIX_LINE, FIX_LINE.replace(" * ", "*"))
    assert not found.is_model_written and "share" not in found.text and "gave the fix away" in found.notes[0]


def test_new_tests_that_fail_in_the_same_way_are_named_and_a_bare_subject_is_noted():
    failures = [FAILURE.model_copy(update={"name": f"Cart::test_{name}[1]"}) for name in ("a", "b", "old")]
    found = PromptWriter("Fix", parts_with("def test_a(): ...\ndef test_b(): ...\n"), failures).write(None)
    assert "These go wrong too: `test_b`." in found.text and "may say too little" in found.notes[0]


def test_a_hunk_of_comments_and_docstrings_is_no_part_that_a_test_could_cover():
    old = 'def a():\n    """Old."""  # old\n' + "\n" * 5 + "B = 1\n"
    parts = commit_parts({"a.py": old}, {"a.py": old.replace("ld", "dd").replace("1", "2")})
    assert [fix.location for fix in incomplete_fixes(parts)] == ["a.py:7"]
