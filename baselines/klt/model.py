"""Classical transform coding: a fitted KLT, bit allocation and Lloyd-Max scalar quantisers."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from commbench import Codec, CSICodec, CSISpec

from .fusion import FusionKLT
from .quantiser import ScalarCoder
from .transform import ChannelKLT


class KLT(CSICodec):
    """One fitted transform serves every budget. Real and imaginary parts are quantised apart."""

    one_model = True
    counterparts: ClassVar[tuple[type[Codec], ...]] = (FusionKLT,)

    def __init__(self, spec: CSISpec, bits: int, delay_vectors: int = 24, components: int = 384) -> None:
        super().__init__(spec, bits)
        self.transform = ChannelKLT(spec, delay_vectors, components)

    def fit(self, batches: Iterable[Tensor]) -> None:
        self.transform.fit(batches)
        vars(self).pop("coder", None)

    @cached_property
    def coder(self) -> ScalarCoder:
        return ScalarCoder((self.transform.deviations / math.sqrt(2)).repeat_interleave(2), self.bits)

    def encode(self, h: Tensor) -> Tensor:
        return self.coder.encode(torch.view_as_real(self.transform(h)).flatten(1))

    def decode(self, payload: Tensor) -> Tensor:
        return self.transform.inverse(torch.view_as_complex(self.coder.decode(payload).unflatten(1, (-1, 2))))
