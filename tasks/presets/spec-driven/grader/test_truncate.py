import doctest
import re
from pathlib import Path

import pytest

from switchboard import text as module

CASES = {
    "exact fit": (("order paid ", 11), "order paid "),
    "empty": (("", 3), ""),
    "a word ends at the cut": (("one two three", 10), "one two..."),
    "a word crosses the cut": (("one two three", 9), "one..."),
    "runs of spaces": (("a  b   cdefghij", 9), "a  b..."),
    "long first word": (("unsubscribed now", 8), "unsub..."),
    "room for the suffix only": (("hello", 3), "..."),
    "own suffix": (("one two three", 8, "~"), "one two~"),
    "no suffix": (("one two three", 12, ""), "one two"),
}


@pytest.mark.parametrize("case", CASES)
def test_result(case):
    arguments, wanted = CASES[case]
    assert module.truncate(*arguments) == wanted


@pytest.mark.parametrize("text", ["", "a long subject"])
def test_limit_below_the_suffix(text):
    with pytest.raises(ValueError):
        module.truncate(text, 4, suffix=" [..]")


def test_spec_has_a_true_example_of_each_rule(monkeypatch):
    real, shown = module.truncate, set()

    def watched(text, limit, suffix="..."):
        applies = [limit < len(suffix), len(text) <= limit, len(text.split(" ")[0] + suffix) <= limit, True]
        shown.add(applies.index(True) + 1)
        return real(text, limit, suffix)

    monkeypatch.setattr(module, "truncate", watched)
    # Doctest would take a closing fence for expected output.
    spec = re.sub(r"(?m)^ *(```|~~~).*", "", Path("specs/truncate.md").read_text(encoding="utf-8"))
    examples = doctest.DocTestParser().get_doctest(spec, {"truncate": watched}, "spec", None, 0)
    lenient = doctest.ELLIPSIS | doctest.IGNORE_EXCEPTION_DETAIL
    assert doctest.DocTestRunner(optionflags=lenient).run(examples).failed == 0
    assert shown == {1, 2, 3, 4}
