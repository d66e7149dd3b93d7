"""The variables of a .mat file up to version 7, with its structs and cells opened."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.io
from scipy.io import matlab

from commbench.core.errors import CommbenchError
from commbench.data.cell_arrays import CellArray, MatlabValue, Struct, list_variables, open_field
from commbench.data.stored_arrays import StoredArray, Variable


def _load_variable(source: Path | IO[bytes], name: str, kind: str) -> MatlabValue:
    value = scipy.io.loadmat(source, variable_names=[name])[name]
    return _open_value(value.astype(bool) if kind == "logical" else value)


def _open_value(value: Any) -> MatlabValue:
    if value is None or isinstance(value, matlab.MatlabOpaque | matlab.MatlabFunction):
        return None
    if not isinstance(value, np.ndarray):  # A sparse matrix
        densify = cache(value.toarray)
        return StoredArray(value.shape, value.dtype, lambda index: densify()[index])
    if value.dtype.names:
        fields = {name: value[name].item() if value.size == 1 else value[name] for name in value.dtype.names}
        return Struct({name: partial(_open_value, field) for name, field in fields.items()})
    if value.dtype.kind == "O":
        return CellArray(value.shape, [partial(_open_value, cell) for cell in value.ravel("F")])
    return StoredArray.from_array(value)


def matlab_variables(path: Path) -> Iterator[tuple[str, Variable]]:
    """A struct's fields are named STRUCT.FIELD. Objects, such as strings and tables, are passed over."""
    with path.open("rb") as stream:
        if stream.read(2) == b"# ":
            raise CommbenchError(f"{path} is in Octave's text format. Save it with `save -v7`.")
        # One at a time, because SciPy cannot list a file that holds an object.
        sources = [own for _, own in matlab.varmats_from_mat(stream)] if matlab.matfile_version(stream)[0] else [path]
    for source in sources:
        try:
            listed = scipy.io.whosmat(source)
        except TypeError:
            continue
        for name, _, kind in listed:
            load = cache(partial(_load_variable, source, name, kind))
            if kind in ("struct", "object", "cell"):
                yield from list_variables(name, load).items()
            elif kind != "function" and not name.startswith("__"):
                yield name, Variable(partial(open_field, name, load))
