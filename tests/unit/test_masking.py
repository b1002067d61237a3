import io
import json
import random
from urllib.parse import quote

from runner.masking import Masker, StreamMasker, masked, with_parts
from runner.results import CheckResult


def test_a_secret_is_found_as_json_and_addresses_write_it():
    secret = 'pä/ss"+\nword'
    forms = [
        secret,
        json.dumps(secret),
        json.dumps(json.dumps(secret)),
        json.dumps(secret, ensure_ascii=False),
    ]
    for form in [*forms, quote(secret, safe="")]:
        assert Masker([secret]).text(form).strip('"\\') == "[masked]"


def test_the_longer_of_two_secrets_goes_whole_and_an_empty_one_masks_nothing():
    assert Masker(["token", "token-and-more", ""])(b"token-and-more, token") == b"[masked], [masked]"


def test_a_record_is_masked_though_its_text_was_cut_inside_a_secret():
    secret = "made-up-0123456789abcdefghijklmn"
    found = CheckResult(name=secret, passed=False, detail=f"it holds {secret[:27]}...")
    found = Masker(with_parts([secret])).record(found)
    assert (found.name, found.detail) == ("[masked]", f"it holds {'[masked]' * 3}ghi...")


def test_a_stream_holds_back_only_what_may_be_a_secret():
    stream = StreamMasker(Masker(["hunter2"]))
    assert [stream(chunk) for chunk in (b"a line\n", b"a hun", b"ter2 hunt", b"")] == [
        b"a line\n",
        b"a ",
        b"[masked] ",
        b"hunt",
    ]


def test_a_secret_across_two_reads_of_a_file_is_masked():
    head = bytes((1 << 18) - 3)
    assert b"".join(masked(io.BytesIO(head + b"hunter2!"), Masker(["hunter2"]))) == head + b"[masked]!"


def test_a_stream_is_masked_as_its_whole_would_be():
    chance = random.Random(2)
    masker = Masker(["abcab", 'b"cc'])
    for _ in range(2000):
        data = bytes(chance.choices(b'aabbc"\\', k=40))
        stream, size = StreamMasker(masker), chance.randint(1, 9)
        pieces = [stream(data[start : start + size]) for start in range(0, len(data), size)]
        assert b"".join(pieces) + stream(b"") == masker(data)
