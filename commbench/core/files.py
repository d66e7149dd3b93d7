"""Where commbench keeps its files, and writes that either finish or leave the old file alone."""

import os
import re
import stat
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import BinaryIO

from commbench.core.errors import CommbenchError

SAMPLES_SUFFIX = ".samples.safetensors"
_ABANDONED_AFTER_S = 24 * 3600


def home() -> Path:
    """The folder for the cache and the data sets."""
    return Path(os.environ.get("COMMBENCH_HOME") or "~/.cache/commbench").expanduser()


def make_in_home(folder: Path) -> None:
    """Make a folder for what cannot be done without, unlike the cache."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise CommbenchError(f"{folder} cannot be written. Set COMMBENCH_HOME to a folder that can.")


def get_samples_path(record_path: Path) -> Path:
    """Return the file that holds a record's per-sample values."""
    return record_path.with_name(record_path.name.removesuffix(".json") + SAMPLES_SUFFIX)


def package_folder(package: str) -> Path:
    return Path(str(files(package)))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def _staged(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends well. The block must `_flush` it."""
    if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(".*.commbench-partial"):
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER_S:
                leftover.unlink()
    partial = path.with_name(f".{uuid.uuid4().hex}.commbench-partial")
    try:
        with _naming(path):
            with partial.open("wb") as stream:
                yield stream
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _flush(stream: BinaryIO) -> None:
    stream.flush()
    if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
        os.fsync(stream.fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole and on the disk."""
    with _staged(path) as stream:
        yield stream
        _flush(stream)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Replace none of the files until all are on the disk."""
    with ExitStack() as stack:
        for path, content in contents.items():
            stream = stack.enter_context(_staged(path))
            stream.write(content)
            _flush(stream)


def write_bytes(path: Path, content: bytes) -> None:
    write_together({path: content})


def require_replaceable(path: Path, mark: bytes | None, what: str, advice: str = "Choose another name") -> None:
    """Refuse to replace a user's file. One of our own has `mark`, a pattern, near its start."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as stream:
            if mark is None or not re.search(mark, stream.read(4_096)):
                raise CommbenchError(f"{path} exists{what and f' and is not {what}'}, so it is left alone. {advice}.")


def find_replaceable_path(path: Path, is_generated: Callable[[Path], bool]) -> Path:
    """Return `path`, or else the first of NAME-2, NAME-3, ... that is free or holds a file that commbench generated."""
    candidate = path
    number = 1
    while candidate.is_file() and not is_generated(candidate):
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def scratch_folder() -> Path | None:
    """Where large temporary files go: beside the cache, as the system's own folder may be in memory."""
    with suppress(OSError):
        (folder := home() / "cache").mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return None
