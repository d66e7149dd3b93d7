"""Eigenvectors from a user's file, which holds either them or the channels that they are computed from."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from commbench.core.errors import CommbenchError
from commbench.data.layouts import name_axes, parse_axes, sample_shape
from commbench.data.stored_arrays import StoredArray
from commbench.tasks.csi.channel_files import ChannelFormat, iterate_blocks
from commbench.tasks.csi.channels import normalize_layers, subband_eigenvectors
from commbench.tasks.csi.codec import CSISpec
from commbench.tasks.csi.schema import RESOURCE_BLOCK, SubbandEnvironment, subband_width

# Limits on `compute_orthonormality_errors`. At 32 ports, eigenvectors rounded to 1/32 have 0.01, and to 1/8, 0.16.
_ORTHONORMAL_ERROR = 0.03
_NEARLY_ORTHONORMAL_ERROR = 0.3


def compute_orthonormality_errors(samples: np.ndarray) -> np.ndarray:
    """Measure how far the nonzero rows of [batch, row, tx, column] are from orthonormal, up to each sample's scale.

    The result is the mean squared error of the columns' Gram matrices, times tx. It is 0 for eigenvectors, about 1 for
    independent Gaussian rows, and larger for correlated ones.
    """
    rows = np.moveaxis(samples, 3, 1)
    gram = rows @ rows.conj().mT
    squared_norms = np.diagonal(gram, axis1=2, axis2=3).real
    is_nonzero = squared_norms > 0
    mean_squared_norms = squared_norms.sum((1, 2)) / is_nonzero.sum((1, 2))
    expected = is_nonzero[..., None] * np.eye(rows.shape[2])
    squared_errors = np.abs(gram / mean_squared_norms[:, None, None, None] - expected) ** 2
    entry_counts = np.square(is_nonzero.sum(2)).sum(1)
    return np.asarray(squared_errors.sum((1, 2, 3)) / entry_counts * samples.shape[2])


def _measure_file_error(array: StoredArray, names: Sequence[str]) -> float:
    """Return the largest orthonormality error in a file, or the first that is above every limit."""
    largest_error = 0.0
    for samples in iterate_blocks(array, names):
        with np.errstate(all="ignore"):  # All-zero and non-finite samples give NaN, and are handled by the reader.
            errors = compute_orthonormality_errors(samples)
        largest_error = float(np.nanmax(errors, initial=largest_error))
        if largest_error > _NEARLY_ORTHONORMAL_ERROR:
            break
    return largest_error


def _rename_rx_to_layer(names: Sequence[str]) -> tuple[str, ...]:
    return tuple("layer" if name == "rx" else name for name in names)


class VectorFormat(ChannelFormat):
    """Reads a whole file as eigenvectors or as raw channels."""

    def __init__(self, spec: CSISpec, environment: SubbandEnvironment) -> None:
        super().__init__(spec)
        self._layer_count, self._tx_count, self._subband_count = spec.shape
        self._rx_count = environment.channel_shape[0]
        self._block_count = environment.subcarriers // RESOURCE_BLOCK

    def resolve_axes(self, array: StoredArray, axes: str | None, is_assumed: bool) -> tuple[str, ...]:
        """Name each axis, and decide between `rx` and `layer` unless the user has named `layer`."""
        description = (
            f"eigenvectors, (layer, tx, subband) = {self.spec.shape} or with more layers on an axis named layer, or as "
            f"channels with (rx, tx) = {(self._rx_count, self._tx_count)} on {self._subband_count} subbands of "
            "subcarriers or resource blocks"
        )
        if axes is not None and "layer" in parse_axes(axes):
            return name_axes(array, axes, self._fits_vectors, description)
        hint = "If one of these axes counts eigenvectors, name it layer."
        names = name_axes(array, axes, self._fits_either, description, hint)
        if "rx" in names and self._holds_channels(array, names, is_assumed):
            return names
        return _rename_rx_to_layer(names)

    def select_rows(self, samples: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Keep every antenna of channels, and the environment's first layers of eigenvectors."""
        return samples[:, : self._layer_count] if "layer" in names else samples

    def convert_samples(self, samples: Tensor, names: Sequence[str]) -> Tensor:
        """Return unit eigenvectors, with zeros for each layer that a subband lacks."""
        column_count = samples.shape[3]
        # A file with neither axis has one row, which is a channel only if it has more columns than subbands.
        if "rx" not in names and column_count == self._subband_count:
            return normalize_layers(samples)
        padding = self._subband_count * (self._get_subband_width(column_count) or 0) - column_count
        padded = torch.nn.functional.pad(samples, (0, padding))
        return subband_eigenvectors(padded, self._subband_count, self._layer_count)

    def _holds_channels(self, array: StoredArray, names: tuple[str, ...], is_assumed: bool) -> bool:
        """Decide whether the axis called `rx` counts antennas or layers.

        The content can prove that a file holds eigenvectors: a channel with orthonormal rows has equal eigenvalues, and
        so no defined eigenvectors. It cannot prove the opposite, because quantized eigenvectors are not orthonormal.
        """
        shape = sample_shape(names, array.shape)
        if not self._fits_channels(shape):
            return False
        fits_vectors = self._fits_vectors(shape)
        # With other columns, the user's `rx` is final: a dual-polarized direct path also has orthonormal rows.
        if not fits_vectors and (shape[0] == 1 or not is_assumed):
            return True
        error = _measure_file_error(array, names)
        is_orthonormal = error <= _ORTHONORMAL_ERROR
        if is_orthonormal and shape == self.spec.shape:
            return False
        layer_axes = f"--axes {','.join(_rename_rx_to_layer(names))}"
        if not fits_vectors:
            layer_axes += f" with --set subbands={shape[2]}"
        if is_assumed and (fits_vectors or error <= _NEARLY_ORTHONORMAL_ERROR):
            raise CommbenchError(
                f"its layout is ambiguous. The shape {array.shape} fits both eigenvectors and raw channels. Say "
                f"{layer_axes} for eigenvectors, strongest layer first, or --axes {','.join(names)} for channels."
            )
        if is_orthonormal:
            raise CommbenchError(
                f"--axes names rx, but the {shape[0]} rows of every sample are orthonormal, so they are eigenvectors "
                f"and not raw channels. Say {layer_axes}."
            )
        return True

    def _get_subband_width(self, column_count: int) -> int | None:
        """Columns divide evenly, or are blocks or subcarriers in subbands of our size, with the last one short."""
        if column_count % self._subband_count == 0:
            return column_count // self._subband_count
        block_width = subband_width(self._block_count, self._subband_count)
        for unit in (1, RESOURCE_BLOCK):
            is_whole = column_count % unit == 0
            if block_width and is_whole and subband_width(column_count // unit, self._subband_count) == block_width:
                return block_width * unit
        return None

    def _fits_vectors(self, shape: tuple[int, int, int]) -> bool:
        return shape[0] >= self._layer_count and shape[1:] == self.spec.shape[1:]

    def _fits_channels(self, shape: tuple[int, int, int]) -> bool:
        return shape[:2] == (self._rx_count, self._tx_count) and bool(self._get_subband_width(shape[2]))

    def _fits_either(self, shape: tuple[int, int, int]) -> bool:
        return shape == self.spec.shape or self._fits_channels(shape)
