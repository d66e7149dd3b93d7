"""A variable-length codec: it lists the strongest taps until they hold 90% of the energy."""

import math

import torch
from torch import Tensor

import commbench
from commbench.nn import from_angular_delay, pack_integers, power, to_angular_delay, unpack_integers


class StrongestTaps(commbench.CSICodec):
    """An entry is a tap's place, 4 bits of size and 4 of phase. Size 0 is nothing, so padding adds nothing."""

    def __init__(self, spec: commbench.CSISpec, bits: int, share: float = 0.9) -> None:
        super().__init__(spec, bits)
        self.share, self.window = share, (*spec.shape[:2], spec.delay_taps)
        fields = [(math.prod(self.window) - 1).bit_length(), 4, 4]
        self.entry_bits = sum(fields)
        self.entries = bits // self.entry_bits
        self.widths = torch.tensor(fields * self.entries)

    def encode(self, h: Tensor) -> tuple[Tensor, Tensor]:
        taps = to_angular_delay(h, self.spec.delay_taps).flatten(1)
        energy, places = power(taps).topk(self.entries)
        before = energy.cumsum(1) - energy
        count = (before < self.share * power(taps).sum(1, keepdim=True)).sum(1)
        sizes = (energy.log2() + 1).round().clamp(1, 15).long()
        phases = (taps.gather(1, places).angle() * 8 / math.pi).round().long() % 16
        return pack_integers(torch.stack([places, sizes, phases], 2), self.widths), count * self.entry_bits

    def decode(self, payload: Tensor) -> Tensor:
        places, sizes, phases = unpack_integers(payload, self.widths).unflatten(1, (-1, 3)).unbind(2)
        values = torch.polar((sizes > 0) * 2 ** ((sizes - 1) / 2), phases * math.pi / 8)
        taps = values.new_zeros(len(payload), math.prod(self.window))
        taps.scatter_add_(1, places % taps.shape[1], values)
        return from_angular_delay(taps.unflatten(1, self.window), self.spec.shape[2])


if __name__ == "__main__":
    point = commbench.evaluate(StrongestTaps, "cdl-8x2", bits=576).at(576)
    print(f"It sent {point.mean_bits:.0f} bits on average, of 576. NMSE in dB: {point.nmse_db:.2f}")
