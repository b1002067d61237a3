"""Finding secrets in bytes, and putting them back."""

import base64
import gzip
import html
import io
import json
import lzma
import random
import re
import shlex
import subprocess
import tarfile
import zipfile
from urllib.parse import quote, quote_plus

import pytest

from runner.masking import Masker, StreamMasker
from runner.masking.files import rewritten, treatment_of
from runner.masking.reversible import ReplyMasker, ReversibleMasker, Unmasker
from runner.results import CheckResult

SECRET = "made-up-0123456789abcdefghijklmn"
ESCAPES = [
    str,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)),
    lambda text: json.dumps(text, ensure_ascii=False).replace("/", "\\/"),
    lambda text: json.dumps(shlex.quote(text)),
    lambda text: repr(text.encode()),
    lambda text: quote(text, safe=""),
    lambda text: base64.b64encode(f"user:{text}".encode()).decode(),
    lambda text: text.replace("q", "\x1b[01;31m\x1b[Kq\x1b[m\x1b[K"),
    lambda text: json.dumps(text.replace("q", "\x1b[31mq\x1b[0m")),
    *(repr, quote, quote_plus, html.escape, shlex.quote),
]


def random_secret(chance):
    return "q7Z" + "".join(chance.choices("abq019-_/+= '\"\\&%$ä\n🔑", k=chance.randint(6, 24))) + "x9K"


def test_a_secret_is_found_however_it_is_escaped_and_comes_back_exactly():
    chance = random.Random(1)
    for _ in range(150):
        secrets = {"A": random_secret(chance), "B": random_secret(chance)}
        for escape in ESCAPES:
            written = escape(secrets["A"])
            data = f"[masked]{{A}} {written}{secrets['B']} [masked]{{".encode()
            assert len(Masker(secrets).text(written).replace("[masked]", "")) < len(written) - 8, written
            stored = ReversibleMasker(secrets)(data)
            assert b"7Z" not in stored.replace(b"masked", b"") or escape is ESCAPES[7], written
            assert not Masker(secrets).find(stored)
            assert b"".join(Unmasker(secrets).file(io.BytesIO(stored))) == data


def test_overlapping_secrets_both_go_and_an_empty_one_masks_nothing():
    secrets = {"A": "token", "B": "token-and-more", "C": "more, and", "D": ""}
    data = b"token-and-more, and token"
    assert Masker(secrets)(data) == b"[masked][masked] [masked]"
    assert Unmasker(secrets)(ReversibleMasker(secrets)(data)) == data


def test_the_parts_that_give_a_secret_away_are_masked_too():
    mask = Masker(
        ["postgres://app:hunter%2Fhunter2@db/app", "-----BEGIN-----\nAAAABBBBCCCC\n-----END-----\n"]
    )
    assert mask.text("password=hunter/hunter2\n+AAAABBBBCCCC\n") == "password=[masked]\n+[masked]\n"


def test_a_secret_that_was_cut_at_an_ellipsis_is_masked():
    found = CheckResult(name=f"{SECRET[:12]}...{SECRET[-13:]}", passed=False, detail=f"{SECRET[:27]}…")
    found = Masker([SECRET]).record(found, "name", "detail")
    assert (found.name, found.detail) == ("[masked]...[masked]", "[masked]…")
    assert Masker(["header00.payload0.signature"]).text("header00...signature") == "[masked]...[masked]"


def test_the_start_of_a_secret_is_masked_however_it_was_cut_but_not_that_of_an_address():
    mask = Masker([SECRET, "postgresql://app:hunter2hunter2@db"])
    assert (
        mask.text(f"{SECRET[:19]}[79 chars] postgresql://app@db") == "[masked][79 chars] postgresql://app@db"
    )


@pytest.mark.parametrize("before", range(0, 80, 7))
def test_a_secret_is_found_in_base64_that_is_wrapped(before):
    secrets = {"A": SECRET * 5}
    wrapped = base64.encodebytes(bytes(before) + secrets["A"].encode())
    stream = StreamMasker(ReversibleMasker(secrets))
    stored = b"".join(map(stream, [*wrapped.splitlines(keepends=True), b""]))
    assert Unmasker(secrets)(stored) == wrapped
    assert len(re.sub(rb"\[masked\]{.*?}|[A=\n]", b"", stored)) <= 2
    assert len(re.sub(r"\[masked\]|[A=]|\\n", "", Masker(secrets).text(json.dumps(wrapped.decode())))) <= 4


def test_a_secret_is_found_across_the_events_of_a_streamed_reply():
    pieces = ["it is made", "-up-0123456", "789abcdefghijklmn."]
    reply = "".join(
        f"data: {json.dumps({'id': 'x', 'delta': {'text': piece}})}\n\n" for piece in pieces
    ).encode()
    stored = ReplyMasker({"KEY": SECRET})(reply)
    texts = [json.loads(line[6:])["delta"]["text"] for line in stored.splitlines() if line]
    assert texts == ["it is [masked]{KEY:0::0:4}", "[masked]{KEY:0::4:15}", "[masked]{KEY:0::15:32}."]
    assert Unmasker({"KEY": SECRET})(stored) == reply


def test_a_stream_holds_back_only_its_unfinished_line():
    stream = StreamMasker(Masker(["hunter2"]))
    chunks = (b"a line\na hun", b"ter2\nhunt", b"")
    assert [stream(chunk) for chunk in chunks] == [b"a line\n", b"a [masked]\n", b"hunt"]


def test_a_secret_across_two_reads_of_a_file_is_masked_and_restored():
    data = bytes((1 << 20) - 3) + b"hunter2!"
    stored = b"".join(ReversibleMasker({"A": "hunter2"}).file(io.BytesIO(data)))
    assert stored.lstrip(b"\0") == b"[masked]{A}!"
    assert b"".join(Unmasker({"A": "hunter2"}).file(io.BytesIO(stored))) == data


def test_a_stream_is_masked_as_its_whole_would_be():
    chance, masker = random.Random(2), Masker(["abcd", 'b"cc', "a\nb\nc"])
    words = [b"abcd", b"ab", b"cd", b'b"', b'b\\"', b"cc", b"\n", b"a\nb", b"c", b"\x1b[m", b" " * 400]
    for _ in range(1000):
        data = b"".join(chance.choices(words, k=20))
        stream, size = StreamMasker(masker), chance.choice([1, 3, 7, 50, 330])
        pieces = [stream(data[start : start + size]) for start in range(0, len(data), size)]
        assert b"".join(pieces) + stream(b"") == masker(data)


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("first", b"nothing")
        archive.writestr("second", data)
    return file.getvalue()


def tarred(data):
    member = tarfile.TarInfo("inner.xz")
    member.size = len(data := lzma.compress(data))
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:bz2") as archive:
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, zipped, tarred, lambda data: gzip.compress(data * 99)[:-9]])
def test_an_archive_is_left_out_only_if_it_holds_a_secret(pack):
    treatments = [
        treatment_of("a", io.BytesIO(pack(text.encode() * 9)), Masker([SECRET])) for text in (SECRET, "no")
    ]
    assert treatments == ["leave out", "keep"]


def test_a_git_object_is_masked_and_restored_and_a_pack_is_left_out(tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    def treatments():
        files = (path for path in tmp_path.glob(".git/objects/*/*") if path.is_file())
        return {
            path: treatment_of(str(path), io.BytesIO(path.read_bytes()), Masker([SECRET])) for path in files
        }

    git("init")
    for text in ("", f"key = {SECRET}\n", "gone\n"):
        (tmp_path / "a").write_text("".join(f"line {number}\n" for number in range(500)) + text)
        git("add", "a")
        git("commit", "-m", "change")
    (blob,) = [path for path, treatment in treatments().items() if treatment == "mask"]
    blob.chmod(0o644)
    for change, shown in ((ReversibleMasker({"A": SECRET}), "keep"), (Unmasker({"A": SECRET}), "mask")):
        blob.write_bytes(b"".join(rewritten(str(blob), io.BytesIO(blob.read_bytes()), change.file)))
        assert treatments()[blob] == shown
    git("fsck")
    git("gc")
    assert [path.suffix for path, treatment in treatments().items() if treatment != "keep"] == [".pack"]
