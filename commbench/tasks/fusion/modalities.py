"""Sources of several aligned modalities, and a user's file of them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from commbench.core.environment import MAX_SAMPLES
from commbench.core.errors import CommbenchError, unknown
from commbench.core.parsing import digest
from commbench.core.task import DataFile
from commbench.data.array_files import open_variables
from commbench.data.scratch import ScratchRows, file_split
from commbench.data.stored_arrays import StoredArray, Variables, list_default_names

MAX_MODALITIES, MAX_VALUES = 64, 1 << 24
LABEL_NAMES = ("activity", "labels", "label")
_BLOCK_VALUES = 1 << 22


class Modalities(ABC):
    shapes: dict[str, tuple[int, ...]]
    layout = ""
    """How a user's file was read."""
    fingerprint: str | None = None
    label: str | None = None
    """What to call the training samples, if not by the file's name alone."""

    @abstractmethod
    def size(self, split: str) -> int: ...

    @abstractmethod
    def _arrays(self, split: str, indices: np.ndarray) -> list[np.ndarray]:
        """Each modality, as uint8 or as floats in 0..1."""

    def labels(self, split: str) -> np.ndarray:
        raise CommbenchError("This source has no labels.")

    def take(self, split: str, indices: Tensor) -> Tensor:
        """float32 [batch, value] in 0..1: the modalities, flattened and joined."""
        parts = (torch.from_numpy(array).flatten(1) for array in self._arrays(split, indices.numpy()))
        return torch.cat([part / 255 if part.dtype == torch.uint8 else part for part in parts], 1)


def blocks(array: StoredArray) -> Iterator[np.ndarray]:
    step = max(1, _BLOCK_VALUES // math.prod(array.shape[1:]))
    for start in range(0, array.shape[0], step):
        yield array.block(0, start, start + step)


def axis_words(axes: str | None) -> list[str]:
    words = re.findall(r"\.\.\.|[a-z]+", (axes or "").lower())
    return ["sample" if word in ("batch", "samples", "n") else word for word in words]


def choose_modalities(path: Path, variables: Variables, variable: str | None) -> dict[str, StoredArray]:
    """Those named, or else by name every array that has more than one value a sample."""
    names = [name.strip() for name in variable.split(",")] if variable else sorted(list_default_names(variables))
    for name in set(names) - set(variables):
        raise unknown(f"variable in {path}:", name, variables)
    arrays = {name: variables[name]() for name in names if variable or name.lower() not in (*LABEL_NAMES, "offsets")}
    if not variable:
        rows = {(1, *array.shape[:1]) for array in arrays.values()}  # MATLAB's form of one value a sample.
        arrays = {name: a for name, a in arrays.items() if math.prod(a.shape[1:]) > 1 and a.shape not in rows}
    if not 1 <= len(arrays) <= MAX_MODALITIES:
        raise CommbenchError(f"{path} must hold 1 to {MAX_MODALITIES} modalities, each an array [sample, ...].")
    for name, array in arrays.items():
        if array.dtype.kind not in "buifc" or not array.shape or 0 in array.shape:
            raise CommbenchError(f"{path}: {name} is {array.dtype} {array.shape}, not an array of numbers.")
    return arrays


def _turned(array: StoredArray) -> StoredArray:
    """With its last axis first."""
    shape = (array.shape[-1], *array.shape[:-1])
    return replace(array, shape=shape, read=lambda index: np.moveaxis(array.read((*index[1:], index[0])), -1, 0))


def _samples_first(path: Path, arrays: dict[str, StoredArray], axes: str | None) -> dict[str, StoredArray]:
    """NumPy's habit is to put the samples first, and MATLAB's to put them last."""
    shapes, words = [array.shape for array in arrays.values()], axis_words(axes)
    first, last = (len({shape[end] for shape in shapes}) == 1 for end in (0, -1))
    if axes is not None:
        if "sample" not in words[:1] + words[-1:]:
            raise CommbenchError("For modalities, --axes says where the samples are: sample,... or ...,sample.")
        first, last = first and words[0] == "sample", last and words[0] != "sample"
    elif first and last:
        # The last axis is taken for colours or for the side of square images, and a longest first one for samples.
        pixels = shapes[0][-1] <= 4 or all(len(s) > 2 and s[0] != s[-2] == s[-1] for s in shapes)
        longest = path.suffix.lower() != ".mat" and all(s[0] > max(s[1:], default=0) for s in shapes)
        if not (pixels or longest or any(array.stacked or len(array.shape) == 1 for array in arrays.values())):
            raise CommbenchError(
                f"{path}: its layout is ambiguous. For the shapes {', '.join(map(str, shapes))}, say --axes sample,... "
                f"for {shapes[0][0]:,} samples, or --axes ...,sample for {shapes[0][-1]:,}."
            )
    elif last and shapes[0][-1] <= max(side for shape in shapes for side in shape[:-1]):
        raise CommbenchError(
            f"{path}: the first axis differs among the shapes {', '.join(map(str, shapes))}. Give each array as many "
            f"samples, or say --axes ...,sample if there are {shapes[0][-1]:,} on the last axis."
        )
    if not (first or last):
        sizes = {name: array.shape for name, array in arrays.items()}
        raise CommbenchError(f"{path}: the axis that counts the samples differs: {sizes}. See --variable and --axes.")
    return arrays if first else {name: _turned(array) for name, array in arrays.items()}


class ModalityFile(Modalities):
    def __init__(self, file: DataFile) -> None:
        self._stored, self._path, path = dict[str, ScratchRows](), file.path, file.path
        with open_variables(path) as variables:
            arrays = _samples_first(path, choose_modalities(path, variables, file.variable), file.axes)
            self._count = next(iter(arrays.values())).shape[0]
            if self._count > MAX_SAMPLES or sum(math.prod(a.shape[1:]) for a in arrays.values()) > MAX_VALUES:
                raise CommbenchError(f"{path} is past the limit of {MAX_SAMPLES:,} samples of {MAX_VALUES:,} values.")
            for name, array in sorted(arrays.items()):
                self._stored[name] = ScratchRows()
                for block in blocks(array):
                    block = block / np.float32(255) if block.dtype == np.uint8 else block
                    if block.dtype.kind == "c" or not (block.min() >= 0 and block.max() <= 1):
                        raise CommbenchError(f"{path}: {name} must be uint8, or real values in 0..1 with no NaN.")
                    self._stored[name].append(_channels_first(block.astype(np.float32)))
        self.shapes = {name: rows.row_shape for name, rows in self._stored.items()}
        self.layout = f"{self._count:,} samples of {', '.join(f'{n} {s}' for n, s in self.shapes.items())}"
        self.fingerprint = digest([self.shapes, [rows.fingerprint for rows in self._stored.values()]])

    def size(self, split: str) -> int:
        return len(file_split(self._count, split, self._path))

    def _arrays(self, split: str, indices: np.ndarray) -> list[np.ndarray]:
        return [rows[indices + file_split(self._count, split, self._path).start] for rows in self._stored.values()]


def _channels_first(array: np.ndarray) -> np.ndarray:
    """An image becomes [channel, height, width], however it was stored."""
    if array.ndim == 4 and array.shape[3] <= 4 < array.shape[1]:
        return np.moveaxis(array, 3, 1)
    return array[:, None] if array.ndim in (1, 3) else array
