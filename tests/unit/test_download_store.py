"""Tests the size limit of the cache of verifiers' downloads, and how it is emptied."""

import os

import pytest

from runner.errors import BadInput
from runner.grading import download_store
from runner.sandbox.model import CleanOptions


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRLOCK_CACHE", str(tmp_path))
    monkeypatch.setenv("AIRLOCK_DOWNLOAD_CACHE", "2.5K")


def save(key, modified=None):
    archive = download_store.path_of(key)
    with download_store.writing(archive) as draft:
        draft.write_bytes(bytes(1024))
    if modified:
        os.utime(archive, (modified, modified))
    return archive


def test_the_oldest_archive_goes_when_the_limit_is_passed():
    archives = [save("a", 2000), save("b", 1000), save("c")]
    assert [archive.exists() for archive in archives] == [True, False, True]


def test_an_old_archive_is_made_again():
    assert [download_store.is_fresh(archive) for archive in (save("a", 1000), save("b"))] == [False, True]


@pytest.mark.parametrize(
    ("options", "listed", "left"),
    [({}, 2, 0), ({"older_than": 60}, 1, 1), ({"dry_run": True}, 2, 2), ({"images": False}, 0, 2)],
)
def test_clean_frees_it(options, listed, left):
    archives = [save("a", 1000), save("b")]
    assert len(download_store.clean(CleanOptions(**options))) == listed
    assert sum(archive.exists() for archive in archives) == left


def test_a_limit_that_is_no_size_is_named(monkeypatch):
    monkeypatch.setenv("AIRLOCK_DOWNLOAD_CACHE", "lots")
    with pytest.raises(BadInput, match="AIRLOCK_DOWNLOAD_CACHE: 'lots' is not a size"):
        download_store.size_limit()
