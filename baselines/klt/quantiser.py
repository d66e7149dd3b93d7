"""Bit allocation and Lloyd-Max quantisers for uncorrelated values."""

import torch
from torch import Tensor

from commbench.nn import allocate_bits, lloyd_max, pack_integers, unpack_integers


class ScalarCoder:
    """Both ends derive the widths from the weights, so none are sent."""

    def __init__(self, deviations: Tensor, bits: int) -> None:
        self.deviations = deviations.clamp_min(1e-12).cpu()
        self.widths = allocate_bits(self.deviations.square(), bits)

    def _quantisers(self, device: torch.device) -> list[tuple[Tensor, Tensor]]:
        """For each width in use, the values that have it, and its levels."""
        return [
            ((self.widths == width).nonzero()[:, 0].to(device), lloyd_max(width)[0].to(device))
            for width in set(self.widths.tolist()) - {0}
        ]

    def encode(self, values: Tensor) -> Tensor:
        values = values / self.deviations.to(values.device)
        indices = torch.zeros_like(values, dtype=torch.long)
        for columns, levels in self._quantisers(values.device):
            indices[:, columns] = torch.bucketize(values[:, columns], (levels[1:] + levels[:-1]) / 2)
        return pack_integers(indices, self.widths)

    def decode(self, payload: Tensor) -> Tensor:
        indices = unpack_integers(payload, self.widths)
        values = torch.zeros_like(indices, dtype=torch.float32)
        for columns, levels in self._quantisers(payload.device):
            values[:, columns] = levels[indices[:, columns]]
        return values * self.deviations.to(payload.device)
