"""Reading users' files, and replacing them atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from heirlog.support.errors import HeirlogError, Position
from heirlog.support.limits import MAX_FILE_BYTES

_BYTECODE = b"ML\xefR"


def read_stream(stream: BinaryIO, name: str) -> str:
    data = bytearray()
    while chunk := stream.read(1 << 22):
        data += chunk
        _check_size(len(data), name)
    if data.startswith(_BYTECODE):
        raise HeirlogError("this is MLIR bytecode, not text", Position(name), "convert it: heir-opt FILE -o TEXT.mlir")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as fault:
        raise HeirlogError("this is not UTF-8 text", Position(name, data.count(b"\n", 0, fault.start) + 1)) from None


def read_text(path: Path) -> str:
    try:
        _check_size(path.stat().st_size, str(path))
        with path.open("rb") as stream:
            return read_stream(stream, str(path))
    except OSError as fault:
        raise HeirlogError(f"cannot read it: {fault.strerror}", Position(str(path))) from None


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise HeirlogError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", Position(name))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` only if the block succeeds. A device is written directly."""
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        target = path.resolve()
        draft = target.with_name(f".heirlog-{os.urandom(6).hex()}{target.suffix}")
        try:
            draft.touch(exist_ok=False)
            if target.exists():
                draft.chmod(target.stat().st_mode | 0o200)
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as fault:
        raise HeirlogError(f"cannot write it: {fault.strerror}", Position(str(path))) from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode())
