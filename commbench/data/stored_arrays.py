"""An array in a file of any format, read a slice at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

Index = tuple[slice, ...]


@dataclass(frozen=True)
class StoredArray:
    """Its axes are as the program that wrote it shows them."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], np.ndarray]
    stacked: bool = False
    """Whether its first axis is known to count samples, as it is for a cell array."""
    unflattened: "StoredArray | None" = None
    """The same values with each axis of the cell arrays kept separate, if `shape` merges some of them."""

    @classmethod
    def from_array(cls, values: np.ndarray) -> Self:
        """Wrap an array that is already in memory."""
        return cls(values.shape, values.dtype, values.__getitem__)

    def whole(self) -> np.ndarray:
        return self.read((slice(None),) * len(self.shape))

    def block(self, axis: int, start: int, stop: int) -> np.ndarray:
        return self.read(tuple(slice(start, stop) if own == axis else slice(None) for own in range(len(self.shape))))


@dataclass(frozen=True)
class Variable:
    """A name in a file. Calling it opens the array."""

    open_array: Callable[[], StoredArray]
    is_default: bool = True
    """Whether it is a candidate without --variable. A broken link and a second name of an array are not."""

    def __call__(self) -> StoredArray:
        return self.open_array()


Variables = Mapping[str, Variable]


def list_default_names(variables: Variables) -> list[str]:
    """List one name for each array."""
    return [name for name, variable in variables.items() if variable.is_default]
