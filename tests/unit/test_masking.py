"""Tests that secrets are found in bytes, streams and archives, and can be put back."""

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
ESCAPES = {
    "plain": str,
    "json": json.dumps,
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "json with escaped slashes": lambda text: json.dumps(text, ensure_ascii=False).replace("/", "\\/"),
    "shell": shlex.quote,
    "shell in json": lambda text: json.dumps(shlex.quote(text)),
    "python text": repr,
    "python bytes": lambda text: repr(text.encode()),
    "url path": quote,
    "url component": lambda text: quote(text, safe=""),
    "web form": quote_plus,
    "html": html.escape,
    "base64": lambda text: base64.b64encode(f"user:{text}".encode()).decode(),
    "colour": lambda text: text.replace("q", "\x1b[01;31m\x1b[Kq\x1b[m\x1b[K"),
    "colour in json": lambda text: json.dumps(text.replace("q", "\x1b[31mq\x1b[0m")),
}


def random_secret(chance):
    return "q7Z" + "".join(chance.choices("abq019-_/+= '\"\\&%$ä\n🔑", k=chance.randint(6, 24))) + "x9K"


@pytest.mark.parametrize("form", ESCAPES)
def test_a_secret_is_found_however_it_is_escaped_and_comes_back_exactly(form):
    chance = random.Random(1)
    for _ in range(60):
        secrets = {"A": random_secret(chance), "B": random_secret(chance)}
        written = ESCAPES[form](secrets["A"])
        left_over = Masker(secrets).text(written).replace("[masked]", "")
        assert len(left_over) < len(written) - 8, written

        data = f"[masked]{{A}} {written}{secrets['B']} [masked]{{".encode()
        stored = ReversibleMasker(secrets)(data)
        assert form == "base64" or b"7Z" not in stored, written
        assert not Masker(secrets).find(stored)
        assert b"".join(Unmasker(secrets).file(io.BytesIO(stored))) == data


def test_overlapping_secrets_are_both_masked_and_restored():
    secrets = {"A": "token", "B": "token-and-more", "C": "more, and"}
    data = b"token-and-more, and token"
    assert Masker(secrets)(data) == b"[masked][masked] [masked]"
    assert Unmasker(secrets)(ReversibleMasker(secrets)(data)) == data


def test_an_empty_secret_masks_nothing():
    assert Masker(["", " "])(b"some text") == b"some text"


def test_the_parts_that_give_a_secret_away_are_masked_too():
    mask = Masker(
        ["postgres://app:hunter%2Fhunter2@db/app", "-----BEGIN-----\nAAAABBBBCCCC\n-----END-----\n"]
    )
    assert mask.text("password=hunter/hunter2\n+AAAABBBBCCCC\n") == "password=[masked]\n+[masked]\n"


def test_a_secret_that_was_cut_at_an_ellipsis_is_masked():
    found = CheckResult(name=f"{SECRET[:12]}...{SECRET[-13:]}", passed=False, detail=f"{SECRET[:27]}…")
    found = Masker([SECRET]).record(found, "name", "detail")
    assert (found.name, found.detail) == ("[masked]...[masked]", "[masked]…")


def test_a_secret_that_was_cut_next_to_a_dot_of_its_own_is_masked():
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


# Small chunks take many more calls, and one stream of them already meets every place to cut.
@pytest.mark.parametrize(("size", "streams"), [(1, 15), (3, 30), (7, 60), (50, 150), (330, 200)])
def test_a_stream_is_masked_as_its_whole_would_be(size, streams):
    chance = random.Random(2)
    masker = Masker(["abcd", 'b"cc', "a\nb\nc"])
    words = [b"abcd", b"ab", b"cd", b'b"', b'b\\"', b"cc", b"\n", b"a\nb", b"c", b"\x1b[m", b" " * 400]
    for _ in range(streams):
        data = b"".join(chance.choices(words, k=20))
        stream = StreamMasker(masker)
        pieces = [stream(data[start : start + size]) for start in range(0, len(data), size)]
        assert b"".join(pieces) + stream(b"") == masker(data)


def zipped(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("first", b"nothing")
        archive.writestr("second", data)
    return file.getvalue()


def xz_in_tar_bz2(data):
    compressed = lzma.compress(data, preset=0)
    member = tarfile.TarInfo("inner.xz")
    member.size = len(compressed)
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:bz2") as archive:
        archive.addfile(member, io.BytesIO(compressed))
    return file.getvalue()


def truncated_gzip(data):
    return gzip.compress(data * 99)[:-9]


@pytest.mark.parametrize("pack", [gzip.compress, zipped, xz_in_tar_bz2, truncated_gzip])
@pytest.mark.parametrize(("text", "treatment"), [(SECRET, "leave out"), ("no", "keep")])
def test_an_archive_is_left_out_only_if_it_holds_a_secret(pack, text, treatment):
    archive = io.BytesIO(pack(text.encode() * 9))
    assert treatment_of("a", archive, Masker([SECRET])) == treatment


def git(folder, *arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def object_treatments(folder):
    files = (path for path in folder.glob(".git/objects/*/*") if path.is_file())
    return {path: treatment_of(str(path), io.BytesIO(path.read_bytes()), Masker([SECRET])) for path in files}


def rewrite(path, change):
    content = b"".join(rewritten(str(path), io.BytesIO(path.read_bytes()), change))
    path.chmod(0o644)
    path.write_bytes(content)


@pytest.fixture
def repository(tmp_path):
    """Makes a git repository in which only the second of three commits holds the secret."""
    git(tmp_path, "init")
    for ending in ("", f"key = {SECRET}\n", "gone\n"):
        (tmp_path / "a").write_text("".join(f"line {number}\n" for number in range(500)) + ending)
        git(tmp_path, "add", "a")
        git(tmp_path, "commit", "-m", "change")
    return tmp_path


def test_a_git_object_is_masked_and_restored(repository):
    (blob,) = [path for path, treatment in object_treatments(repository).items() if treatment == "mask"]
    rewrite(blob, ReversibleMasker({"A": SECRET}).file)
    assert object_treatments(repository)[blob] == "keep"
    rewrite(blob, Unmasker({"A": SECRET}).file)
    assert object_treatments(repository)[blob] == "mask"
    git(repository, "fsck")


def test_a_git_pack_that_holds_a_secret_is_left_out(repository):
    git(repository, "gc")
    treatments = object_treatments(repository)
    not_kept = {path.suffix: treatment for path, treatment in treatments.items() if treatment != "keep"}
    assert not_kept == {".pack": "leave out"}
