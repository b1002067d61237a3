"""Files that are mostly holes come back byte for byte, and take little room on the way."""

import io
import random
import subprocess
import tarfile

import pytest

from runner.sandbox import sparse
from runner.sandbox.archive import Upload, append, members, text_member

NAME = "files/it's é " + "x" * 120


def holed(dice):
    """Runs of data at random places, the very start and the very end among them."""
    data = bytearray(dice.choice([8 << 20, (8 << 20) + dice.randrange(1 << 17)]))
    for start in dice.sample(
        [0, len(data) - 1, *(dice.randrange(len(data)) for _ in range(4))], dice.randrange(6)
    ):
        length = min(dice.choice([1, 1 << 16, 150_000]), len(data) - start)
        data[start : start + length] = dice.randbytes(length)
    return bytes(data)


def packed(data):
    """Returns an archive of the file and one more, and the bytes that it counts as stored."""
    archive, member = io.BytesIO(), tarfile.TarInfo(NAME)
    member.mode = 0o440
    with tarfile.open(fileobj=archive, mode="w") as tar:
        used = sparse.append_packed(tar, member, io.BytesIO(data))
        append(tar, *text_member("next", "whole"))
    return archive.getvalue(), used


def contents(archive):
    return {member.name: content.read() for member, content in members(io.BytesIO(archive))}


@pytest.mark.parametrize("seed", range(10))
def test_a_stored_file_reads_back_and_its_holes_are_not_counted(seed):
    data = holed(random.Random(seed))
    archive, used = packed(data)
    assert contents(archive) == {NAME: data, "next": b"whole"}
    assert len(data) - data.count(0) <= used <= len(archive) < 2 << 20


@pytest.mark.parametrize("data", [b"", bytes(1 << 20), b"x" * (5 << 20) + bytes(4 << 20)], ids=len)
def test_a_file_with_few_holes_is_stored_plainly(data):
    archive, used = packed(data)
    assert (contents(archive)[NAME], used) == (data, len(data))


@pytest.mark.parametrize("seed", range(10))
def test_the_script_spreads_an_upload_over_the_file_that_was_stored(tmp_path, seed):
    data, upload = holed(random.Random(seed)), Upload()
    stored = members(io.BytesIO(packed(data)[0]))
    script = sparse.upload_packed(upload, *next(stored), str(file := tmp_path / "it's a file"), "spare")
    (tmp_path / "spare").write_bytes(contents(b"".join(upload.chunks()))["spare"])
    file.touch(0o440)
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (data, 0o440)
    assert (tmp_path / "spare").stat().st_size < 2 << 20


@pytest.mark.parametrize("chunk", [1000, 1 << 16, 1 << 18])
@pytest.mark.parametrize("size", [1 << 20, 3 << 20])
def test_a_spooled_copy_keeps_a_hole_at_its_end(chunk, size):
    data = b"start".ljust(size, b"\0")
    with sparse.spooled((data[at : at + chunk] for at in range(0, size, chunk)), size) as file:
        assert file.read() == data
