"""Hashes of the content of files and directories."""

import hashlib
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from commbench.core.files import SAMPLES_SUFFIX, get_samples_path
from commbench.core.parsing import digest

# A larger directory is probably a data set. Reading it on every run would take longer than scoring.
_MAX_HASHED_BYTES = 4 << 30


def get_file_state(path: Path) -> tuple[int, ...]:
    """Return the metadata that changes whenever the file is written or replaced, for use as a cache key."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=4_096)
def _hash_file(path: Path, _file_state: tuple[int, ...]) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _is_ignored_directory(directory: Path) -> bool:
    """Return whether a directory is hidden, a bytecode cache, a virtual environment, or holds commbench's results."""
    if directory.name.startswith(".") or directory.name == "__pycache__":
        return True
    if (directory / "pyvenv.cfg").exists():
        return True
    return any((directory / "records").rglob(f"*{SAMPLES_SUFFIX}"))


def _is_ignored_file(path: Path) -> bool:
    """Return whether a file is hidden, or is one of the two files of a record."""
    return path.name.startswith(".") or path.name.endswith(SAMPLES_SUFFIX) or get_samples_path(path).exists()


def iterate_files(directory: Path) -> Iterator[Path]:
    """Yield the files in and below a directory in a fixed order, following symbolic links to each directory once."""
    visited = set()
    for parent_name, directory_names, file_names in os.walk(directory, followlinks=True):
        parent = Path(parent_name)
        if parent.resolve() in visited:
            directory_names.clear()
            continue
        visited.add(parent.resolve())
        directory_names[:] = sorted(name for name in directory_names if not _is_ignored_directory(parent / name))
        for name in sorted(file_names):
            if not _is_ignored_file(parent / name) and (parent / name).is_file():
                yield parent / name


def compute_path_hash(path: Path) -> str:
    """Hash the content of a file, or the relative names and the content of all files below a directory.

    In a directory of more than 4 GB, each file's size and modification time stand for its content.
    """
    if not path.is_dir():
        return digest(_hash_file(path, get_file_state(path)))
    files = {file.relative_to(path).as_posix(): file for file in iterate_files(path)}
    statuses = {name: file.stat() for name, file in files.items()}
    if sum(status.st_size for status in statuses.values()) > _MAX_HASHED_BYTES:
        return digest({name: [status.st_size, status.st_mtime_ns] for name, status in statuses.items()})
    return digest({name: compute_path_hash(file) for name, file in files.items()})


def hash_if_present(path: str | Path | None) -> str | None:
    """Return `compute_path_hash` of a path, or None if there is no path or it does not exist."""
    return compute_path_hash(Path(path)) if path and Path(path).exists() else None
