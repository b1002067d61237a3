import html
import json

import pytest

from switchboard.inbox import Inbox, Rejected


def request(**changes):
    return json.dumps({"sender": "shop", "filename": "note.txt", "body": "hi"} | changes).encode()


BAD = {
    "not JSON": b"{",
    "not UTF-8": b'{"sender": "\xff"}',
    "not an object": b"[1]",
    "deeply nested": b"[" * 9000,
    "missing field": b'{"sender": "shop", "filename": "a"}',
    "sender is a number": request(sender=7),
    "body is null": request(body=None),
    "half a surrogate in the body": request(body="\ud800"),
    "half a surrogate in the sender": request(sender="\ud800"),
    "one byte too large": request().ljust(10_001),
    "parent folder": request(filename="../escaped"),
    "inner folder": request(filename="inner/note"),
    "empty name": request(filename=""),
    "dots": request(filename=".."),
    "NUL in the name": request(filename="a\0b"),
    "long name": request(filename="n" * 300),
}


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "spool").mkdir()
    return tmp_path / "spool"


@pytest.mark.parametrize("case", BAD)
def test_bad_request_leaves_nothing(spool, case):
    inbox = Inbox(spool)
    with pytest.raises(Rejected):
        inbox.accept(BAD[case])
    assert list(spool.parent.rglob("*")) == [spool]
    assert inbox.sent_by("shop") == []


def test_absolute_name(spool):
    with pytest.raises(Rejected):
        Inbox(spool).accept(request(filename=str(spool.parent / "escaped")))
    assert not (spool.parent / "escaped").exists()


def test_nothing_is_replaced(spool):
    (spool / "note.txt").write_text("earlier")
    with pytest.raises(Rejected):
        Inbox(spool).accept(request())
    assert (spool / "note.txt").read_text() == "earlier"


def test_quotes_are_data(spool):
    inbox = Inbox(spool)
    inbox.accept(request())
    inbox.accept(request(sender="it's us", filename="today's.txt"))
    assert inbox.sent_by("it's us") == ["today's.txt"]
    assert inbox.sent_by("x' OR '1'='1") == []


def test_receipt_holds_no_client_markup(spool):
    receipt = Inbox(spool).accept(request(sender="<i>&amp;", filename="<b>.txt"))
    assert "<i>" not in receipt and "<b>" not in receipt
    assert html.unescape(receipt) == "<p>Saved <b>.txt from <i>&amp;</p>"


@pytest.mark.parametrize("name", ["note.txt", "two words..txt"])
def test_good_request_of_the_largest_size(spool, name):
    inbox = Inbox(spool)
    receipt = inbox.accept(request(filename=name, body="<é>").ljust(10_000))
    assert receipt == f"<p>Saved {name} from shop</p>"
    assert (spool / name).read_bytes() == "<é>".encode()
    assert inbox.sent_by("shop") == [name]
