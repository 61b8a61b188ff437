import hashlib
from pathlib import Path

import pytest

from heirlog.support import folders
from heirlog.support.errors import HeirlogError

OLD, NEW = {"go.mod": b"1", "a/b/stale": b"2", "a/edited": b"3"}, {"go.mod": b"4", "c/new": b"5"}


def held(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_stale_files_go_and_the_users_stay(tmp_path):
    folders.write_files(tmp_path, OLD)
    (tmp_path / "KEYS").mkdir()
    (tmp_path / "KEYS/secret.key").write_bytes(b"key")
    (tmp_path / "a/edited").write_bytes(b"mine")
    folders.write_files(tmp_path, NEW)
    files = held(tmp_path)
    assert files.pop(folders.LIST)
    assert files == {**NEW, "KEYS/secret.key": b"key", "a/edited": b"mine", "KEYS": False, "a": False, "c": False}


@pytest.mark.parametrize("name", ["go.mod", "c"])
def test_a_file_of_the_users_is_never_replaced(name, tmp_path):
    folders.write_files(tmp_path, OLD)
    (tmp_path / name).write_bytes(b"mine")
    before = held(tmp_path)
    with pytest.raises(HeirlogError, match=name):
        folders.write_files(tmp_path, NEW)
    assert held(tmp_path) == before


def test_the_list_reaches_nothing_outside(tmp_path):
    (tmp_path / "outside").write_bytes(b"")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / folders.LIST).write_text(f"{hashlib.sha256().hexdigest()}  ../outside\n")
    folders.write_files(tmp_path / "out", NEW)
    assert (tmp_path / "outside").exists()


@pytest.mark.parametrize("earlier", [OLD, None])
def test_a_failure_leaves_all_as_it_was(earlier, tmp_path, monkeypatch):
    folder, replace = tmp_path / "deep" / "out", Path.replace
    if earlier:
        folders.write_files(folder, earlier)
    before = held(tmp_path)

    def failing(path, target):
        if target.name == "new":
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(HeirlogError, match="No space"):
        folders.write_files(folder, NEW)
    assert held(tmp_path) == before
