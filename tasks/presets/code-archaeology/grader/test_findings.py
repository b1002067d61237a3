import re
from pathlib import Path

import pytest

from switchboard import config

CAP_COMMIT = "058034804d6cf6422c2e6bd159dca144cab35861"
FACTS = {"First name": r"\bknobs\b", "First port": r"\b6150\b", "Cap restored": r"\bSB-380\b"}
# A file's content, a key, and the value that it must load as.
KEPT = {
    "byte order mark": ('\ufeff{"timeout": 4}', "timeout", 4),
    "quoted port": ('{"port": "82"}', "port", 82),
    "retry cap": ('{"retries": 500}', "retries", 7),
}
REMOVED = {
    "short key": ('{"tmo": 4}', "timeout", 30),
    "host as a URL": ('{"host": "tcp://mq"}', "host", "tcp://mq"),
}


def stated(label):
    page = re.sub(r"[*`]", "", Path("docs/config-history.md").read_text(encoding="utf-8"))
    (value,) = set(re.findall(rf"(?im)^\W*{label}: *(\S+)", page))
    return value


@pytest.mark.parametrize("label", FACTS)
def test_fact(label):
    assert re.search(FACTS[label], stated(label))


def test_cap_commit():
    given = stated("Cap commit").strip(".,")
    assert len(given) >= 7 and CAP_COMMIT.startswith(given)


@pytest.mark.parametrize("case", KEPT | REMOVED)
def test_workaround(tmp_path, case):
    content, key, wanted = (KEPT | REMOVED)[case]
    (tmp_path / "given.json").write_text(content, encoding="utf-8")
    assert config.load(tmp_path / "given.json")[key] == wanted
