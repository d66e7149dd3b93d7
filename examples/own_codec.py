"""A codec of one's own. On the command line, it is --codec examples/own_codec.py:Signs."""

import tempfile

from torch import Tensor, nn

import commbench
from commbench.nn import AngularDelayWindow


class Signs(commbench.CSICodec):
    """A linear map whose signs are the payload."""

    def __init__(self, spec: commbench.CSISpec, bits: int) -> None:
        super().__init__(spec, bits)
        self.window = AngularDelayWindow(spec)
        rows, taps = self.window.size
        self.analysis = nn.Sequential(nn.Flatten(), nn.Linear(2 * rows * taps, bits))
        self.synthesis = nn.Sequential(nn.Linear(bits, 2 * rows * taps), nn.Unflatten(1, (2, rows, taps)))

    def encode(self, h: Tensor) -> Tensor:
        return self.analysis(self.window(h)) > 0

    def decode(self, payload: Tensor) -> Tensor:
        return self.window.inverse(self.synthesis(2 * payload.float() - 1))

    def loss(self, h: Tensor) -> Tensor:
        images = self.window(h)
        soft = self.analysis(images).tanh()
        return self.window.loss(images, self.synthesis(soft + (soft.sign() - soft).detach()))


if __name__ == "__main__":
    codec = f"{__file__}:Signs"
    with tempfile.TemporaryDirectory() as weights:
        commbench.train(codec, "cdl-8x2", weights, bits=144, steps=500)
        commbench.check(codec, "cdl-8x2", bits=144, weights=weights)
        record = commbench.evaluate(codec, "cdl-8x2", bits=144, weights=weights)
    print(f"NMSE in dB: {record.at(144).nmse_db:.2f}")
