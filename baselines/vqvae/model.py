"""The multimodal VQVAE as a CSI feedback codec."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from commbench import CommbenchError, CSICodec, CSISpec
from commbench.nn import pack_integers, unpack_integers

from .forms import PerAntenna, RealAndImaginary
from .fusion import FusionVQVAE
from .network import MultimodalVQVAE, latent_grid


class VQVAE(CSICodec):
    """Of the paper's latent grids and its 512 or 256 codes, it takes the pair that fills most of the budget."""

    counterparts = (FusionVQVAE,)

    def __init__(self, spec: CSISpec, bits: int, codes: int | None = None) -> None:
        super().__init__(spec, bits)
        if codes is not None and not (isinstance(codes, int) and 2 <= codes <= 65_536):
            raise CommbenchError(f"codes is {codes!r}. It must be a whole number from 2 to 65,536.")
        self.form = PerAntenna(spec) if spec.shape[0] > 1 and spec.source == "channel" else RealAndImaginary(spec)
        costs = {
            (stages, count): math.prod(grid) * (count - 1).bit_length()
            for stages in self.form.layouts
            if min(grid := latent_grid(self.form.size, stages)) > 0
            for count in ([codes] if codes else [512, 256])
        }
        if not costs or min(costs.values()) > bits:
            raise CommbenchError(f"vqvae needs at least {min(costs.values(), default='more')} bits here.")
        stages, self.codes = max((choice for choice in costs if costs[choice] <= bits), key=costs.__getitem__)
        self.index_bits = (self.codes - 1).bit_length()
        self.network = MultimodalVQVAE(self.form.channels, self.form.size, stages, self.codes, self.form.deep)

    def fit(self, batches: Iterable[Tensor]) -> None:
        self.form.fit(batches)

    def encode(self, h: Tensor) -> Tensor:
        return pack_integers(self.network.encode(self.prepare(h).split(self.form.channels, 1)), self.index_bits)

    def decode(self, payload: Tensor) -> Tensor:
        indices = unpack_integers(payload, self.index_bits, math.prod(self.network.grid)) % self.codes
        return self.form.inverse(torch.cat(self.network.decode(indices.unflatten(1, self.network.grid)), 1))

    def prepare(self, sources: Tensor) -> Tensor:
        """The modalities' images, joined along their channels."""
        return self.form(sources)

    def prepared_loss(self, prepared: Tensor) -> Tensor:
        outputs, commitment = self.network(prepared.split(self.form.channels, 1))
        return self.form.loss(prepared, torch.cat(outputs, 1)) + commitment

    def loss(self, h: Tensor) -> Tensor:
        return self.prepared_loss(self.prepare(h))
