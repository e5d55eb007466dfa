"""Writes that land whole, also beside another writer."""

import os

from lensfm.core import storage


def test_two_writers_of_one_file_each_write_their_own(tmp_path):
    target = tmp_path / "lists.csv"
    with storage.replacing(target) as first:
        first.write_text("first")
        with storage.replacing(target) as second:
            second.write_text("second")
        assert target.read_text() == "second"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_what_a_killed_writer_left_is_cleared(tmp_path):
    (tmp_path / f".lists.csv.{2**22 + 1}-ab.partial").touch()
    storage.write_text(tmp_path / "lists.csv", "new")
    assert [path.name for path in tmp_path.iterdir()] == ["lists.csv"]


def test_a_large_files_hash_follows_an_edit_that_keeps_its_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "LARGE_FILE_BYTES", 1)
    monkeypatch.setenv("LENSFM_CACHE", str(tmp_path / "cache"))
    (path := tmp_path / "ratings.csv").write_text("1,2,3")
    before, status = storage.hash_files(tmp_path, [path]), path.stat()
    assert storage.hash_files(tmp_path, [path]) == before
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("1,2,4")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert storage.hash_files(tmp_path, [path]) != before
