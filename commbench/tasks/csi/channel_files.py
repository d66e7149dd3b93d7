"""A user's own channels, as a source in place of the environment's."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from commbench.core.console import progress
from commbench.core.environment import MAX_SAMPLES
from commbench.core.errors import CommbenchError
from commbench.core.parsing import digest
from commbench.core.task import DataFile
from commbench.data.array_files import open_stored_array
from commbench.data.layouts import (
    DEFAULT_PORTS,
    SAMPLE_AXES,
    arrange,
    name_axes,
    parse_axes,
    parse_ports,
    port_order,
    select_cell_axes,
)
from commbench.data.scratch import ScratchRows, file_split
from commbench.data.stored_arrays import StoredArray
from commbench.tasks.csi.channels import find_present_layers
from commbench.tasks.csi.codec import CSISpec

_BLOCK_VALUES = 1 << 19


def count_samples(array: StoredArray, names: Sequence[str]) -> int:
    """Count the samples of an array whose axes have these names."""
    return math.prod(size for name, size in zip(names, array.shape, strict=True) if name in SAMPLE_AXES)


def iterate_blocks(array: StoredArray, names: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield an array's samples in order, as complex128 [batch, rx or layer, tx, subcarrier]."""
    if 0 in array.shape:
        return
    sample_axes = [names.index(name) for name in SAMPLE_AXES if name in names]
    axis = sample_axes[0] if sample_axes else -1
    length = array.shape[axis] if sample_axes else 1
    step = max(1, _BLOCK_VALUES * length // math.prod(array.shape))
    for start in range(0, length, step):
        yield arrange(array.block(axis, start, start + step), names)


class ChannelFormat:
    """How a task's samples are made from a file. This one takes whole channels as they are."""

    def __init__(self, spec: CSISpec) -> None:
        self.spec = spec

    def resolve_axes(self, array: StoredArray, axes: str | None, is_assumed: bool) -> tuple[str, ...]:
        """Name each axis of `array`. `is_assumed` says that `axes` is a default, and not from the user."""
        if axes is not None and "layer" in parse_axes(axes):
            raise CommbenchError(
                f"--axes {axes} names layer, an axis of eigenvectors, but this environment takes whole channels. "
                "Name the receive antennas rx, or choose an eigenvector environment, such as uma-32x4."
            )
        return name_axes(array, axes, self.spec.shape.__eq__, f"(rx, tx, subcarrier) = {self.spec.shape}")

    def select_rows(self, samples: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Keep the part of [batch, rx or layer, tx, subcarrier] that the task uses."""
        return samples

    def convert_samples(self, samples: Tensor, names: Sequence[str]) -> Tensor:
        """Convert a batch of the file's samples, each at unit power, to the task's."""
        return samples


class ChannelFile:
    """Each sample at unit power, times `gains`. Samples that are all zeros, as blocked users' are, are left out.

    It is checked and copied to a temporary file in one pass, so memory stays flat and any sample is
    as quick to reach as any other, whatever the format.
    """

    def __init__(self, file: DataFile, file_format: ChannelFormat) -> None:
        path = self.path = file.path
        self._rows = ScratchRows()
        self._format = file_format
        self.layer_counts = np.zeros(file_format.spec.shape[0], int)
        """Of eigenvectors: for each layer, in how many subbands of all the samples it is present."""
        self.ports = ",".join(parse_ports(file.ports or DEFAULT_PORTS, file_format.spec.ports))
        port_indices = port_order(file.ports, file_format.spec.ports)
        with open_stored_array(path, file.variable) as array:
            axes = file.axes or self._get_default_axes(array)
            array = select_cell_axes(array, axes)
            try:
                names = file_format.resolve_axes(array, axes, is_assumed=not file.axes)
            except CommbenchError as error:
                if str(error).startswith((f"{path}:", f"{path} cannot")):  # A read error, which names the file already.
                    raise
                raise CommbenchError(f"{path}: {error}") from None
            count = count_samples(array, names)
            if not math.prod(array.shape) or count > MAX_SAMPLES:
                raise CommbenchError(f"{path} is empty, or past the limit of {MAX_SAMPLES:,} samples.")
            powers = []
            read_count = 0
            with progress(f"Reading {path.name}", count) as show:
                for block in iterate_blocks(array, names):
                    h = file_format.select_rows(block, names)[:, :, port_indices]
                    powers.append(self._append(h, read_count + np.arange(len(h)), names))
                    read_count += len(h)
                    show(read_count)
        every = np.concatenate(powers)
        self.places = np.flatnonzero(every)
        """Each sample's number in the file."""
        if not len(self.places):
            raise CommbenchError(f"Every sample of {path} is all zeros.")
        self.blocked, self.powers = count - len(self.places), every[self.places]
        self.gains = np.ones(len(self.places), np.float32)
        self.sizes = dict(zip(names, array.shape, strict=True))
        sizes = ", ".join(f"{name}={size}" for name, size in zip(names, array.shape, strict=True))
        self.layout = f"{array.dtype.name} [{sizes}]" + (f", ports by {file.ports}" if file.ports else "")

    def _get_default_axes(self, array: StoredArray) -> str | None:
        """Return the axes to assume without --axes, or None to infer them from the sizes."""
        return None

    def scale_by(self, scale: float) -> None:
        """Give the samples their own powers back, times one constant."""
        gains = scale * np.sqrt(self.powers)
        self._refuse(
            (gains < 1e-9) | (gains > 1e9), "is 180 dB from the others: too far for single precision", self.places
        )
        self.gains = gains.astype(np.float32)

    @property
    def fingerprint(self) -> str:
        return digest([self._rows.fingerprint, hashlib.sha256(self.gains.data).hexdigest()])

    def size(self, split: str) -> int:
        return len(file_split(self._rows.count, split, self.path))

    def take(self, split: str, indices: Tensor) -> Tensor:
        rows = indices.numpy() + file_split(self._rows.count, split, self.path).start
        return torch.from_numpy(self._rows[rows] * self.gains[rows, None, None, None])

    def _append(self, h: np.ndarray, places: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Returns each one's mean power."""
        flat = h.reshape(len(h), -1)
        with np.errstate(all="ignore"):
            powers = np.asarray(np.vecdot(flat, flat).real / flat.shape[1])
        self._refuse(~np.isfinite(powers), "holds NaN or infinity", places)
        if (live := powers > 0).any():
            unit = ((h if live.all() else h[live]) * powers[live, None, None, None] ** -0.5).astype(np.complex64)
            samples = self._format.convert_samples(torch.from_numpy(unit), names)
            if self._format.spec.source == "eigenvectors":
                is_present = find_present_layers(samples)
                has_first_layer = is_present[:, 0].all(1).numpy()
                self._refuse(~has_first_layer, "is all zeros in a subband", places[live])
                self.layer_counts += is_present.sum((0, 2)).numpy()
            self._rows.append(samples.numpy())
        return powers

    def _refuse(self, faulty: np.ndarray, fault: str, places: np.ndarray) -> None:
        if faulty.any():
            raise CommbenchError(f"{self.path}: sample {places[faulty.argmax()]} {fault} (the first is 0). Remove it.")
