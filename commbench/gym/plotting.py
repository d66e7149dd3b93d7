"""Plots of a source beside its reconstruction, for `Episodes.draw_frame`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw_comparison(
    figure: Figure,
    sources: Mapping[str, Tensor],
    reconstructions: Mapping[str, Tensor] | None,
    axis_labels: tuple[str, str] = ("", ""),
) -> None:
    """Draw a row for each part of a sample: its source on the left, and its reconstruction on the same scale.

    A tensor of shape [1 or 3, height, width] is an image if its source lies in 0..1, a vector is a curve, and any
    other tensor is a heat map with the last axis horizontal. Complex values are drawn as magnitudes.

    Args:
        figure: An empty figure.
        sources: Each part of one sample, under its title.
        reconstructions: The same parts as decoded, or None before the first step.
        axis_labels: The labels of the horizontal and the vertical axis.
    """
    grid = figure.subplots(len(sources), 2, squeeze=False)
    for (source_axes, reconstruction_axes), name in zip(grid, sources, strict=True):
        suffix = f": {name}" if name else ""
        source = _convert_to_real(sources[name])
        source_axes.set_title(f"Source{suffix}", parse_math=False)
        source_axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
        _draw_tensor(source_axes, source, source)
        reconstruction_axes.set_title(f"Reconstruction{suffix}", parse_math=False)
        reconstruction_axes.set(xlabel=axis_labels[0])
        if reconstructions is None:
            reconstruction_axes.set_axis_off()
        else:
            _draw_tensor(reconstruction_axes, _convert_to_real(reconstructions[name]), source)


def _convert_to_real(values: Tensor) -> Tensor:
    return torch.atleast_1d(values.abs() if values.is_complex() else values).float()


def _draw_tensor(axes: Axes, values: Tensor, source: Tensor) -> None:
    # A task's output need not be an estimate of its source: it may be class scores, for example.
    scale_values = source if source.shape == values.shape else values
    minimum = float(scale_values.min())
    maximum = float(scale_values.max())
    if values.ndim == 1:
        margin = 0.1 * (maximum - minimum) or 1.0
        axes.plot(values.numpy(), marker=".")
        axes.set_ylim(minimum - margin, maximum + margin)
    elif values.ndim == 3 and len(values) in (1, 3) and minimum >= 0 and maximum <= 1:
        pixels = values.clamp(0, 1).expand(3, -1, -1).permute(1, 2, 0)
        axes.imshow(pixels.numpy())
        axes.set_axis_off()
    else:
        rows = values.flatten(0, -2)
        axes.imshow(rows.numpy(), vmin=minimum, vmax=maximum, aspect="auto", interpolation="nearest")
