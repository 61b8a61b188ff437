"""Writing a set of files into a folder that may hold the user's too."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from heirlog.support.errors import HeirlogError, Position

LIST = ".heirlog-files"
"""Has the SHA-256 and the path of each file that we wrote. A file is ours for as long as it matches."""


@contextmanager
def _undoing(folder: Path) -> Iterator[ExitStack]:
    """Its callbacks run only if the block fails."""
    try:
        with ExitStack() as undo:
            yield undo
            undo.pop_all()
    except OSError as fault:
        raise HeirlogError(f"cannot write it: {fault.strerror}", Position(str(folder))) from None


def _make(folder: Path, undo: ExitStack) -> None:
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            if each.exists():
                raise HeirlogError("this must be a folder, but it is a file", Position(str(each)))
            each.mkdir()
            undo.callback(_remove_if_empty, each)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def made(folder: Path) -> Iterator[None]:
    """A folder that is new goes again if the block fails."""
    with _undoing(folder) as undo:
        _make(folder, undo)
        yield


def _line(name: str, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {name}"


def _ours(folder: Path, files: Mapping[str, bytes]) -> set[str]:
    """The files there that the list names, or that are as we would write them."""
    listed = (folder / LIST).read_text("utf-8", "replace").splitlines() if (folder / LIST).is_file() else []
    known, root = {*listed, *(_line(*each) for each in files.items())}, folder.resolve()
    paths = {(name := line.partition("  ")[2]): root / name for line in known if line.isprintable()}
    inside = {name: path for name, path in paths.items() if path.is_file() and root in path.resolve().parents}
    return {name for name, path in inside.items() if _line(name, path.read_bytes()) in known}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """All of them or none. Those of an earlier call go, and no other file is touched."""
    with _undoing(folder) as undo:
        _make(folder, undo)
        ours = _ours(folder, files)
        for path in (folder / name for name in files if name not in ours):
            if path.exists() or path.is_symlink():
                cause = "this is in the way of the package, and is not as heirlog wrote it"
                raise HeirlogError(cause, Position(str(path)), "move it, or write to another folder")
        new = {**files, LIST: "".join(f"{_line(*each)}\n" for each in sorted(files.items())).encode()}
        drafts = Path(tempfile.mkdtemp(prefix=".heirlog-", dir=folder))
        undo.callback(shutil.rmtree, drafts, ignore_errors=True)
        for number, data in enumerate(new.values()):
            (drafts / f"new{number}").write_bytes(data)
        for number, name in enumerate([*ours, *[LIST] * (folder / LIST).is_file()]):
            undo.callback((folder / name).replace(drafts / f"old{number}").replace, folder / name)
        for number, name in enumerate(new):
            _make((folder / name).parent, undo)
            undo.callback((drafts / f"new{number}").replace(folder / name).unlink)
    shutil.rmtree(drafts, ignore_errors=True)
    for name in ours - files.keys():
        for parent in Path(name).parents[:-1]:
            _remove_if_empty(folder / parent)
