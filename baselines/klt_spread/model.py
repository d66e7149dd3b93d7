"""Transform coding for sparse channels, whose KLT coefficients overload a quantiser that is made for a Gaussian."""

from collections.abc import Iterable

import torch
from torch import Tensor

from commbench import CommbenchError, CSISpec

from ..klt.model import KLT


class SpreadKLT(KLT):
    """A DFT mixes the components whose variances lie in one band of `band_db`, so that a peak is shared among them."""

    counterparts = ()

    def __init__(
        self, spec: CSISpec, bits: int, delay_vectors: int = 24, components: int = 384, band_db: float = 6
    ) -> None:
        super().__init__(spec, bits, delay_vectors, components)
        if not band_db > 0:
            raise CommbenchError(f"band_db is {band_db}. It must be above zero.")
        self.band_db = band_db

    def fit(self, batches: Iterable[Tensor]) -> None:
        super().fit(batches)
        deviations = self.transform.deviations
        levels_db = 20 * deviations.clamp_min(1e-12).log10()
        sizes = ((levels_db[0] - levels_db) // self.band_db).unique_consecutive(return_counts=True)[1].tolist()
        for axes, band in zip(self.transform.basis.split(sizes, 1), deviations.split(sizes), strict=True):
            axes.copy_(torch.fft.fft(axes, norm="ortho"))
            band.fill_(band.square().mean().sqrt())
