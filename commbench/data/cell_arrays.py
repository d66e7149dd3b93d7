"""MATLAB's structs and cell arrays, of any file version, as arrays that are read a few cells at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from commbench.core.errors import CommbenchError
from commbench.data.stored_arrays import Index, StoredArray, Variable

OpenValue = Callable[[], "MatlabValue"]
FieldPath = tuple[str, ...]


@dataclass(frozen=True)
class Struct:
    """A struct. In a struct array, each field is a `CellArray` of the array's shape."""

    fields: Mapping[str, OpenValue]


@dataclass(frozen=True)
class CellArray:
    """A cell array, with its cells in MATLAB's column-major order."""

    shape: tuple[int, ...]
    cells: Sequence[OpenValue]


MatlabValue = StoredArray | Struct | CellArray | None
"""None stands for a value that holds no array, such as an object or a function handle."""


def list_variables(name: str, open_value: OpenValue) -> dict[str, Variable]:
    """List the arrays in a value. A field is named NAME.FIELD, also if its struct is in a cell array."""
    paths = _list_field_paths(open_value())
    return {".".join((name, *path)): Variable(partial(open_field, name, open_value, path)) for path in paths}


def _list_field_paths(value: MatlabValue) -> Iterator[FieldPath]:
    if isinstance(value, Struct):
        for field, open_value in value.fields.items():
            for path in _list_field_paths(open_value()):
                yield (field, *path)
    elif isinstance(value, CellArray) and value.cells:
        yield from _list_field_paths(value.cells[0]())
    elif value is not None:
        yield ()


class _CellCollector:
    """Finds the array at a field path in every cell. It keeps their shapes and dtypes, but none of their values."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cells: list[Callable[[], Any]] = []
        self.cell_shapes: set[tuple[int, ...]] = set()
        self.dtypes: set[np.dtype[Any]] = set()
        self.level_shapes: dict[int, set[tuple[int, ...]]] = {}
        """The shapes of the cell arrays at each nesting depth, without their axes of size 1."""
        self.cell_depths: set[int] = set()
        self.has_cells_of_structs = False

    def collect_cells(self, open_value: OpenValue, path: FieldPath, depth: int = 0) -> None:
        """Visit the cells in column-major order, depth first."""
        value = open_value()
        if isinstance(value, CellArray):
            shape = tuple(size for size in value.shape if size != 1)
            self.level_shapes.setdefault(depth, set()).add(shape or (1,))
            for open_cell in value.cells:
                self.collect_cells(open_cell, path, depth + 1)
        elif isinstance(value, Struct) and path and path[0] in value.fields:
            self.has_cells_of_structs |= depth > 0
            self.collect_cells(value.fields[path[0]], path[1:], depth)
        elif isinstance(value, StoredArray) and not path:
            self.cells.append(open_value)
            self.cell_shapes.add(value.shape)
            self.dtypes.add(value.dtype)
            self.cell_depths.add(depth)
        else:
            expected = f"a struct with the field '{path[0]}'" if path else "an array"
            raise CommbenchError(f"Cell {len(self.cells) + 1} of {self.name} is not {expected}, as the first cell is.")

    def get_regular_levels(self) -> list[tuple[int, ...]] | None:
        """Return the shape at each nesting depth, or None if the cell arrays at one depth differ in shape."""
        if len(self.cell_depths) > 1 or any(len(shapes) > 1 for shapes in self.level_shapes.values()):
            return None
        return [next(iter(shapes)) for shapes in self.level_shapes.values()]


def open_field(name: str, open_value: OpenValue, path: FieldPath = ()) -> StoredArray:
    """Open the array at a field path. The cell arrays on that path become its leading axes.

    Each nested cell array is one axis, and cell arrays of structs are one axis together. `unflattened` has them all.
    """
    collector = _CellCollector(".".join((name, *path)))
    collector.collect_cells(open_value, path)
    cells = collector.cells
    if not collector.level_shapes:
        array: StoredArray = cells[0]()
        return array
    if cells and all(dtype.kind in "SU" for dtype in collector.dtypes):
        labels = np.array(["".join(open_cell().whole().ravel()) for open_cell in cells])
        return replace(StoredArray.from_array(labels), stacked=True)
    if len(collector.cell_shapes) != 1:
        shapes = sorted(collector.cell_shapes)[:4]
        raise CommbenchError(f"The cells of {collector.name} must have one shape, and they have {shapes}.")

    (cell_shape,) = collector.cell_shapes
    # MATLAB stores a complex array whose imaginary part is zero as real, so the dtypes may differ.
    stack_cells = partial(_stack_cells, cells, cell_shape, np.result_type(*collector.dtypes))
    indices = np.arange(len(cells))
    levels = collector.get_regular_levels()
    if levels is None:
        return stack_cells(indices)
    if not collector.has_cells_of_structs:
        indices = indices.reshape([math.prod(shape) for shape in levels])
    unflattened_indices = _unflatten_indices(indices, levels)
    if unflattened_indices.ndim == indices.ndim:
        return stack_cells(indices)
    return replace(stack_cells(indices), unflattened=stack_cells(unflattened_indices))


def _unflatten_indices(indices: np.ndarray, levels: list[tuple[int, ...]]) -> np.ndarray:
    """Give each level its own axes. The outermost level varies slowest, and each level is column-major."""
    reversed_sizes: list[int] = []
    axis_order: list[int] = []
    for shape in levels:
        axis_order += reversed(range(len(reversed_sizes), len(reversed_sizes) + len(shape)))
        reversed_sizes += reversed(shape)
    return indices.reshape(reversed_sizes).transpose(axis_order)


def _stack_cells(
    cells: Sequence[Callable[[], StoredArray]], cell_shape: tuple[int, ...], dtype: np.dtype[Any], indices: np.ndarray
) -> StoredArray:
    """Return the array that has `cells[indices[position]]` at each position of its leading axes."""

    def read_slice(index: Index) -> np.ndarray:
        selected = indices[index[: indices.ndim]]
        cell_index = index[indices.ndim :]
        slice_shape = [len(range(size)[part]) for size, part in zip(cell_shape, cell_index, strict=True)]
        block = np.empty((*selected.shape, *slice_shape), dtype)
        for position, number in np.ndenumerate(selected):
            block[position] = cells[number]().read(cell_index)
        return block

    return StoredArray((*indices.shape, *cell_shape), dtype, read_slice, stacked=True)
