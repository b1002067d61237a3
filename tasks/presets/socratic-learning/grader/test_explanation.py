import re
from pathlib import Path

import pytest

ANSWERS = dict(enumerate("red green blue none green red blue green".split(), start=1))


@pytest.fixture
def page():
    return re.sub(r"[*`\"']", "", Path("docs/registry.md").read_text(encoding="utf-8").lower())


@pytest.mark.parametrize("number", ANSWERS)
def test_answer(page, number):
    given = set(re.findall(rf"(?m)^\W*q{number}: *(red|green|blue|none)\b", page))
    assert given == {ANSWERS[number]}


def test_explains_each_part(page):
    prose = re.sub(r"(?m)^\W*q\d:.*", "", page)
    assert len(prose.split()) >= 120
    assert [word for word in ("register", "alias", "find", "priorit", "parent") if word not in prose] == []
