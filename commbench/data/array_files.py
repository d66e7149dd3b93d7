"""One array in a user's .npy, .npz, HDF5 or MATLAB file, read a slice at a time."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from commbench.core.errors import CommbenchError, unknown
from commbench.core.files import scratch_folder
from commbench.data.stored_arrays import StoredArray, Variable, Variables, list_default_names


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """A fault in reading becomes a message that names the file."""
    try:
        yield
    except (CommbenchError, MemoryError):
        raise
    except Exception as error:  # Each format's library has errors of its own.
        if isinstance(error, OSError) and error.errno:  # The system's, such as a full disk.
            raise
        raise CommbenchError(f"{path} cannot be read ({error}). If it is truncated, copy it again.") from error


def _mapped(path: Path, name: object) -> StoredArray:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
        raise CommbenchError(f"{name} holds pickled Python objects, and no array of numbers. np.stack them.") from error
    # Mapped anew for each slice, so that the pages already read do not add up.
    return StoredArray(array.shape, array.dtype, lambda index: np.array(np.load(path, mmap_mode="r")[index]))


def _numpy(path: Path, stack: ExitStack) -> Variables:
    """As np.load does, it goes by the content: np.savez will write to a file that is called .npy."""
    with path.open("rb") as stream:
        if stream.read(2) != b"PK":
            return {path.stem: Variable(partial(_mapped, path, path))}
    archive = stack.enter_context(zipfile.ZipFile(path))

    def unpack(member: str) -> StoredArray:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder()))) / "array.npy"
        with archive.open(member) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return _mapped(copy, f"{path}: {member}")

    members = [name for name in archive.namelist() if name.endswith(".npy") and not name.startswith("__MACOSX")]
    return {member.removesuffix(".npy"): Variable(partial(unpack, member)) for member in members}


def _hdf5(path: Path, stack: ExitStack) -> Variables:
    from commbench.data.hdf5_files import list_hdf5_variables

    return list_hdf5_variables(path, stack)


def _matlab(path: Path, stack: ExitStack) -> Variables:
    import h5py

    from commbench.data.matlab_files import matlab_variables

    if h5py.is_hdf5(path):  # Version 7.3
        return _hdf5(path, stack)
    return dict(matlab_variables(path))


_READERS = {".npy": _numpy, ".npz": _numpy, ".h5": _hdf5, ".hdf5": _hdf5, ".hdf": _hdf5, ".mat": _matlab}


def _choose(path: Path, variables: Variables, variable: str | None) -> StoredArray:
    if not variables:
        raise CommbenchError(f"{path} is truncated, or holds no array.")
    # Where only broken links are left, opening one raises the error that names its target.
    candidates = list_default_names(variables) or list(variables)[:1]
    if not variable and len(candidates) > 1:
        raise CommbenchError(
            f"{path} holds {', '.join(candidates)}. Name one with --variable, or the real and imaginary "
            "parts as --variable REAL,IMAGINARY."
        )
    names = [name.strip().removeprefix("/") for name in variable.split(",")] if variable else candidates
    for name in names:
        if name not in variables:
            raise unknown(f"variable in {path}:", name, variables)
    first, *others = arrays = [variables[name]() for name in names]
    if not all(np.issubdtype(array.dtype, np.number) for array in arrays):
        raise CommbenchError(f"{path}: {', '.join(names)} holds {first.dtype}, not a plain array of numbers.")
    if not others:
        return first
    if len(arrays) > 2 or first.shape != others[0].shape or any(array.dtype.kind == "c" for array in arrays):
        raise CommbenchError(f"{path}: --variable {variable} must name two real arrays of one shape.")
    return _join_parts(first, others[0])


def _join_parts(real: StoredArray, imaginary: StoredArray) -> StoredArray:
    """Return the complex array with these parts."""
    unflattened = None
    if real.unflattened and imaginary.unflattened and real.unflattened.shape == imaginary.unflattened.shape:
        unflattened = _join_parts(real.unflattened, imaginary.unflattened)
    return replace(
        real,
        dtype=np.result_type(real.dtype, np.complex64),
        read=lambda index: real.read(index) + 1j * imaginary.read(index),
        unflattened=unflattened,
    )


def _guard_reads(path: Path, array: StoredArray) -> StoredArray:
    """Return the array with its read errors converted to messages that name the file."""
    unflattened = _guard_reads(path, array.unflattened) if array.unflattened else None
    return replace(array, read=_reading(path)(array.read), unflattened=unflattened)


@contextmanager
def open_stored_array(path: Path, variable: str | None = None) -> Iterator[StoredArray]:
    """The file's only array, or the named one."""
    with open_variables(path) as variables:
        yield _choose(path, variables, variable)


@contextmanager
def open_variables(path: Path) -> Iterator[Variables]:
    """The file's arrays by name."""
    if not path.is_file():
        raise CommbenchError(f"There is no data file {path}.")
    if path.suffix.lower() not in _READERS:
        raise CommbenchError(f"Cannot tell the format of {path}. These are read: {', '.join(_READERS)}.")

    def open_guarded(variable: Variable) -> StoredArray:
        with _reading(path):
            return _guard_reads(path, variable())

    with ExitStack() as stack:
        with _reading(path):
            variables = _READERS[path.suffix.lower()](path, stack)
        yield {name: replace(own, open_array=partial(open_guarded, own)) for name, own in variables.items()}
