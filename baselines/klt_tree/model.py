"""The KLT's coefficients under a tree code, in place of scalar quantisers."""

from collections.abc import Iterable

import torch
from torch import Tensor

from commbench import CSICodec, CSISpec

from ..klt.transform import ChannelKLT
from ..tree_code.coder import TreeCoder
from ..tree_code.layer import Bell

_GAIN_BITS = 3
_GAIN_STEP_DB = 0.3
_BELL = Bell(heavy_tails=False, spread=1.0, spread_per_bit=0.05)  # Tuned on validation data.


class KLTTree(CSICodec):
    """For a channel that is close to Gaussian. The payload starts with one of eight gains, which the search picks."""

    one_model = True

    def __init__(
        self, spec: CSISpec, bits: int, delay_vectors: int = 24, components: int = 384, beam: int = 2_048
    ) -> None:
        super().__init__(spec, bits)
        self.transform = ChannelKLT(spec, delay_vectors, components)
        self.coder = TreeCoder(bits, _GAIN_BITS, (), _BELL, beam, keep=1)

    @classmethod
    def supports(cls, spec: CSISpec, point: float) -> bool:
        return point > _GAIN_BITS

    def fit(self, batches: Iterable[Tensor]) -> None:
        self.transform.fit(batches)

    def _variances(self, gains: Tensor) -> Tensor:
        gains_db = _GAIN_STEP_DB * (gains.double()[..., None] - 2**_GAIN_BITS / 2)
        return 10 ** (gains_db / 10) * self.transform.deviations.double().square().repeat_interleave(2) / 2

    def encode(self, h: Tensor) -> Tensor:
        gains = torch.arange(2**_GAIN_BITS, device=h.device).expand(len(h), -1)
        values = torch.view_as_real(self.transform(h)).flatten(1)[:, None].expand(*gains.shape, -1)
        return self.coder.encode(gains, values, self._variances(gains), torch.ones_like(gains).float())[1][:, 0]

    def decode(self, payload: Tensor) -> Tensor:
        values = self.coder.decode(payload, self._variances(self.coder.read_classes(payload)))
        return self.transform.inverse(torch.view_as_complex(values.unflatten(1, (-1, 2))))
