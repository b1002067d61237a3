"""Tests that files which are mostly holes come back byte for byte, and take little room on the way."""

import io
import random
import subprocess
import tarfile

import pytest

from runner.sandbox import sparse
from runner.sandbox.archive import Upload, append, members, text_member

NAME = "files/it's é " + "x" * 120


def sparse_data(seed):
    """Returns zeros with runs of data at random places, which may include the very start and end."""
    rng = random.Random(seed)
    size = rng.choice([8 << 20, (8 << 20) + rng.randrange(1 << 17)])
    data = bytearray(size)
    places = [0, size - 1] + [rng.randrange(size) for _ in range(4)]
    for start in rng.sample(places, rng.randrange(6)):
        length = min(rng.choice([1, 1 << 16, 150_000]), size - start)
        data[start : start + length] = rng.randbytes(length)
    return bytes(data)


def packed(data):
    """Returns an archive of this file and a second one, and how many of its bytes count as stored."""
    archive = io.BytesIO()
    member = tarfile.TarInfo(NAME)
    member.mode = 0o440
    with tarfile.open(fileobj=archive, mode="w") as tar:
        used = sparse.append_packed(tar, member, io.BytesIO(data))
        append(tar, *text_member("next", "whole"))
    return archive.getvalue(), used


def contents(archive):
    return {member.name: content.read() for member, content in members(io.BytesIO(archive))}


@pytest.mark.parametrize("seed", range(10))
def test_a_stored_file_reads_back_and_its_holes_are_not_counted(seed):
    data = sparse_data(seed)
    archive, used = packed(data)
    assert contents(archive) == {NAME: data, "next": b"whole"}
    assert len(data) - data.count(0) <= used <= len(archive) < 2 << 20


@pytest.mark.parametrize("data", [b"", bytes(1 << 20), b"x" * (5 << 20) + bytes(4 << 20)], ids=len)
def test_a_file_with_few_holes_is_stored_plainly(data):
    archive, used = packed(data)
    assert contents(archive)[NAME] == data
    assert used == len(data)


@pytest.mark.parametrize("seed", range(10))
def test_the_script_rebuilds_a_stored_file_from_a_small_upload(tmp_path, seed):
    data = sparse_data(seed)
    archive, _ = packed(data)
    stored = members(io.BytesIO(archive))
    member, content = next(stored)
    file = tmp_path / "it's a file"
    upload = Upload()
    script = sparse.upload_packed(upload, member, content, str(file), "data")
    (tmp_path / "data").write_bytes(contents(b"".join(upload.chunks()))["data"])
    file.touch(0o440)
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    assert file.read_bytes() == data
    assert file.stat().st_mode & 0o777 == 0o440
    assert (tmp_path / "data").stat().st_size < 2 << 20


@pytest.mark.parametrize("chunk", [1000, 1 << 16, 1 << 18])
@pytest.mark.parametrize("size", [1 << 20, 3 << 20])
def test_a_spooled_copy_keeps_a_hole_at_its_end(chunk, size):
    data = b"start".ljust(size, b"\0")
    chunks = [data[start : start + chunk] for start in range(0, size, chunk)]
    with sparse.spooled(chunks, size) as file:
        assert file.read() == data
