"""Wraps `project/`, which stays as it is. The wrapper's own folder is importable."""

import math
from pathlib import Path

import torch
from project.network import Autoencoder
from project.train import train
from torch import Tensor

import commbench
from commbench.nn import from_angular_delay, pack_integers, to_angular_delay, unpack_integers


def to_vectors(h: Tensor, spec: commbench.CSISpec) -> Tensor:
    """The project's input format."""
    return torch.view_as_real(to_angular_delay(h, spec.delay_taps)).flatten(1)


class Wrapped(commbench.CSICodec):
    def __init__(self, spec: commbench.CSISpec, bits: int) -> None:
        super().__init__(spec, bits)
        self.window = (*spec.shape[:2], spec.delay_taps, 2)
        self.model = Autoencoder(math.prod(self.window))

    @classmethod
    def supports(cls, spec: commbench.CSISpec, point: float) -> bool:
        return point == 144

    def load_weights(self, directory: Path) -> None:
        self.model.load_state_dict(torch.load(directory / "best.pth", weights_only=True)["state_dict"])

    def encode(self, h: Tensor) -> Tensor:
        return pack_integers((15 * self.model.encoder(to_vectors(h, self.spec))).round().long(), 4)

    def decode(self, payload: Tensor) -> Tensor:
        window = self.model.decoder(unpack_integers(payload, 4) / 15).unflatten(1, self.window)
        return from_angular_delay(torch.view_as_complex(window), self.spec.shape[2])


if __name__ == "__main__":
    task, weights = commbench.load_task("cdl-8x2"), Path("runs/wrapped")
    train(to_vectors(task.draw(2_000), task.spec), weights / "best.pth")  # A real project has its checkpoint already.
    commbench.check(f"{__file__}:Wrapped", task, weights=weights)
    print(f"NMSE in dB: {commbench.evaluate(Wrapped, task, weights=weights).at(144).nmse_db:.2f}")
