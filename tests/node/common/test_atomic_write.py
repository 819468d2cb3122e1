import os

from roadword.node.common.atomic_write import open_atomic


def test_syncs_file_before_rename_and_directory_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "a", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    with open_atomic(path) as file:
        file.write(b"content")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
