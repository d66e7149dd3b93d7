"""The variables of an HDF5 file, and of a .mat file of version 7.3, which is one."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import h5py
import numpy as np

from commbench.core.errors import CommbenchError
from commbench.data.cell_arrays import CellArray, MatlabValue, Struct, list_variables, open_field
from commbench.data.stored_arrays import Index, StoredArray, Variable, Variables

# The names that MATLAB, h5py and others give to the fields of a complex number.
_COMPLEX_FIELDS = (("real", "imag"), ("r", "i"), ("re", "im"))


@dataclass(frozen=True)
class _Member:
    name: str
    target: h5py.Dataset | h5py.Group | h5py.SoftLink | h5py.ExternalLink
    """A dataset or a MATLAB struct, or the link itself if it cannot be resolved."""
    is_linked: bool
    """Whether its path has a soft or an external link."""


def list_hdf5_variables(path: Path, stack: ExitStack) -> Variables:
    """List the arrays under each of their names. The file stays open until `stack` is closed."""
    file = stack.enter_context(h5py.File(path, "r"))
    members = sorted(_walk_group(file["/"]), key=lambda member: member.is_linked)
    variables: dict[str, Variable] = {}
    seen = set()
    for member in members:
        for name, variable in _list_member_variables(path, member).items():
            variables[name] = replace(variable, is_default=False) if member.target in seen else variable
        seen.add(member.target)
    return variables


def _walk_group(
    group: h5py.Group, prefix: str = "", is_linked: bool = False, ancestors: tuple[h5py.Group, ...] = ()
) -> Iterator[_Member]:
    """Yield the members below a group. Unlike `Group.visit`, follow links, except those to an ancestor."""
    ancestors = (*ancestors, group)
    for key in sorted(group):
        name = prefix + key
        if name.startswith("#"):  # MATLAB's #refs# and #subsystem#.
            continue
        link = group.get(key, getlink=True)
        is_hard_link = isinstance(link, h5py.HardLink)
        try:
            target = group[key]
        except (KeyError, RuntimeError):  # A missing target, or a cycle of links.
            if is_hard_link:
                raise
            target = link
        is_member_linked = is_linked or not is_hard_link
        if isinstance(target, h5py.Group) and "MATLAB_class" not in target.attrs:
            if target not in ancestors:
                yield from _walk_group(target, f"{name}/", is_member_linked, ancestors)
        elif not isinstance(target, h5py.Datatype):
            yield _Member(name, target, is_member_linked)


def _list_member_variables(path: Path, member: _Member) -> Variables:
    target = member.target
    if isinstance(target, h5py.SoftLink | h5py.ExternalLink):
        return {member.name: Variable(partial(_refuse_broken_link, path, member), is_default=False)}
    if isinstance(target, h5py.Dataset) and target.shape is None:
        return {}
    open_value = partial(_open_value, target)
    if "MATLAB_class" in target.attrs:
        return list_variables(member.name, open_value)
    return {member.name: Variable(partial(open_field, member.name, open_value))}


def _refuse_broken_link(path: Path, member: _Member) -> NoReturn:
    link = member.target
    if isinstance(link, h5py.ExternalLink):
        raise CommbenchError(
            f"{path}: {member.name} is an external link to {link.path} in {link.filename}, which cannot be opened. "
            f"Copy {link.filename} too. A relative path is resolved from the directory of {path.name}."
        )
    raise CommbenchError(
        f"{path}: {member.name} is a soft link to {link.path}, which does not exist or is part of a cycle of links. "
        "Name the dataset itself with --variable."
    )


def _open_value(stored: h5py.Dataset | h5py.Group) -> MatlabValue:
    if "MATLAB_object_decode" in stored.attrs or "MATLAB_empty" in stored.attrs:
        return None
    if isinstance(stored, h5py.Group):
        open_field_value = partial(_open_member, stored.file, stored.ref)
        return Struct({field: partial(open_field_value, field) for field in stored})
    if h5py.check_ref_dtype(stored.dtype):  # A cell array, or a field of a struct array.
        file = stored.file
        cells = [partial(_open_reference, file, reference) for reference in stored[()].ravel()]
        return CellArray(stored.shape[::-1], cells)
    return _open_dataset(stored)


def _open_reference(file: h5py.File, reference: h5py.Reference) -> MatlabValue:
    stored = file[reference]
    if "MATLAB_empty" in stored.attrs:  # Its dataset holds the dimensions, and no values.
        return StoredArray.from_array(np.empty((0, 0)))
    return _open_value(stored)


def _open_member(file: h5py.File, struct: h5py.Reference, field: str) -> MatlabValue:
    # From a reference, because an open HDF5 object for each cell would make memory grow with the file.
    return _open_value(file[struct][field])


def _open_dataset(dataset: h5py.Dataset) -> StoredArray:
    matlab_class = dataset.attrs.get("MATLAB_class")
    if matlab_class == b"char":
        rows = _read_dataset(dataset, ()).T
        return StoredArray.from_array(np.array(["".join(map(chr, row)) for row in rows]))
    field_names = set(dataset.dtype.names or ())
    complex_fields = next((pair for pair in _COMPLEX_FIELDS if set(pair) == field_names), None)
    step = 1 if matlab_class is None else -1  # MATLAB stores the axes in reverse.
    dtype = dataset.dtype
    if complex_fields:
        dtype = np.result_type(dtype[0], np.complex64)
    elif matlab_class == b"logical":  # It is stored as uint8.
        dtype = np.dtype(bool)

    def read_slice(index: Index) -> np.ndarray:
        block = _read_dataset(dataset, index[::step])
        if complex_fields:
            block = block[complex_fields[0]] + 1j * block[complex_fields[1]]
        elif matlab_class == b"logical":
            block = block.astype(bool)
        return np.asarray(block.T if step < 0 else block)

    return StoredArray(dataset.shape[::step], dtype, read_slice)


def _read_dataset(dataset: h5py.Dataset, index: Index) -> np.ndarray:
    try:
        return np.asarray(dataset[index])
    except OSError as error:
        # Checked only after a failure: a chunk that skipped an optional filter is readable without it.
        missing_filters = _list_missing_filters(dataset)
        if not missing_filters:
            raise
        raise CommbenchError(
            f"{dataset.file.filename}: {dataset.name} is compressed with the HDF5 filter {missing_filters[0]}, which "
            "is not installed. Install hdf5plugin and set HDF5_PLUGIN_PATH to the value of hdf5plugin.PLUGIN_PATH, "
            "or save the array again with gzip."
        ) from error


def _list_missing_filters(dataset: h5py.Dataset) -> list[str]:
    properties = dataset.id.get_create_plist()
    missing_filters = []
    for index in range(properties.get_nfilters()):
        code, _, _, name = properties.get_filter(index)
        if not h5py.h5z.filter_avail(code):
            missing_filters.append(f"{code} ({name.decode(errors='replace')})" if name else str(code))
    return missing_filters
