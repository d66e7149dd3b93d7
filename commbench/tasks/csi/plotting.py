"""A channel and its reconstruction as power maps, for the Gymnasium frames."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from commbench.core.tensor_files import Tensors
from commbench.gym.plotting import draw_comparison
from commbench.nn.delay import to_delay
from commbench.nn.similarity import power
from commbench.tasks.csi.codec import CSISpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DYNAMIC_RANGE_DB = 40


def draw_power_maps(figure: "Figure", state: Tensors, spec: CSISpec) -> None:
    """Draw the "source" and any "reconstruction" in `state` in dB, down to 40 dB below the source's peak."""
    source_power = compute_power_map(state["source"], spec)
    minimum_power = source_power.max() * 10 ** (-_DYNAMIC_RANGE_DB / 10) + 1e-30

    def convert_to_db(power_map: Tensor) -> Tensors:
        return {"power (dB)": 10 * power_map.clamp_min(minimum_power).log10()}

    reconstructions = None
    if "reconstruction" in state:
        reconstructions = convert_to_db(compute_power_map(state["reconstruction"], spec))
    axis_labels = ("Subband", "Layer and beam") if spec.source == "eigenvectors" else ("Tap of the window", "Beam")
    draw_comparison(figure, convert_to_db(source_power), reconstructions, axis_labels)


def compute_power_map(h: Tensor, spec: CSISpec) -> Tensor:
    """Return one sample's power by [beam, delay tap], or by [layer and beam, subband] for eigenvectors.

    Beams are the DFT over each polarization's columns and rows. A channel's power is summed over its receive
    antennas, with delay zero in the center. Eigenvectors get a unit norm, as their scale and phase are not scored.
    """
    if spec.source == "angular-delay":
        return power(h).sum(0)
    beams = torch.fft.fft2(h.unflatten(1, spec.ports), dim=(2, 3), norm="ortho").flatten(1, 3)
    if spec.source == "eigenvectors":
        return torch.nn.functional.normalize(power(beams), p=1, dim=1).flatten(0, 1)
    taps = torch.fft.fftshift(to_delay(beams, spec.delay_taps), dim=-1)
    return power(taps).sum(0)
