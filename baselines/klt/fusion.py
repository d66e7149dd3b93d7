"""Transform coding of all modalities together."""

from collections.abc import Iterable
from functools import cached_property

import torch
from torch import Tensor

from commbench import FusionCodec, FusionSpec

from .quantiser import ScalarCoder

_FITTED_VALUES = 1 << 27
_SPARE_AXES = 64  # The randomised decomposition is exact only well inside the rank that it is asked for.


class FusionKLT(FusionCodec):
    one_model = True
    basis: Tensor
    mean: Tensor
    deviations: Tensor

    def __init__(self, spec: FusionSpec, bits: int, components: int = 256) -> None:
        super().__init__(spec, bits)
        size = sum(spec.sizes)
        self.register_buffer("basis", torch.zeros(size, min(components, size)))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviations", torch.zeros(min(components, size)))

    def fit(self, batches: Iterable[dict[str, Tensor]]) -> None:
        parts = []
        for modalities in batches:
            parts.append(self.spec.join(modalities))
            if len(parts) * parts[0].numel() >= _FITTED_VALUES:
                break
        rows = torch.cat(parts)
        self.mean.copy_(rows.mean(0))
        rank = min(len(self.deviations), len(rows))
        _, values, axes = torch.svd_lowrank(rows.sub_(self.mean), min(rank + _SPARE_AXES, *rows.shape), niter=4)
        self.basis[:, :rank], self.deviations[:rank] = axes[:, :rank], values[:rank] / len(rows) ** 0.5
        vars(self).pop("coder", None)

    @cached_property
    def coder(self) -> ScalarCoder:
        return ScalarCoder(self.deviations, self.bits)

    def encode(self, modalities: dict[str, Tensor]) -> Tensor:
        return self.coder.encode((self.spec.join(modalities) - self.mean) @ self.basis)

    def decode(self, payload: Tensor) -> dict[str, Tensor]:
        return self.spec.split(self.coder.decode(payload) @ self.basis.T + self.mean)
