"""The multimodal VQVAE on images of any number of modalities: Table I's digit and WiFi networks."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from commbench import FusionCodec, FusionSpec
from commbench.nn import pack_integers, unpack_integers

from .network import MultimodalVQVAE, Stage

_STAGES = (Stage((4, 4), (2, 2)), Stage((4, 4), (2, 2)))
_STRIDE, _MOST_INDEX_BITS, _CROP = 4, 9, 64
_DEVIATION = 0.25


def _canvas(spec: FusionSpec) -> tuple[int, int]:
    """The size that every modality is brought to, so that their latents line up."""
    height, width = (_STRIDE * math.ceil(max(shape[axis] for shape in spec.shapes) / _STRIDE) for axis in (1, 2))
    return height, width


def _resized(images: Tensor, size: tuple[int, ...]) -> Tensor:
    return images if images.shape[2:] == size else functional.interpolate(images, size, mode="bilinear")


class FusionVQVAE(FusionCodec):
    """One index for each 4 × 4 pixels, from as many codes as the budget allows, up to the paper's 512."""

    def __init__(self, spec: FusionSpec, bits: int) -> None:
        super().__init__(spec, bits)
        self.size = _canvas(spec)
        self.index_bits = min(_MOST_INDEX_BITS, bits * _STRIDE**2 // math.prod(self.size))
        channels = [shape[0] for shape in spec.shapes]
        self.network = MultimodalVQVAE(channels, self.size, _STAGES, 2**self.index_bits, deep=True)

    @classmethod
    def supports(cls, spec: FusionSpec, point: float) -> bool:
        return all(len(shape) == 3 for shape in spec.shapes) and point * _STRIDE**2 >= math.prod(_canvas(spec))

    def _inputs(self, modalities: dict[str, Tensor]) -> list[Tensor]:
        return [(_resized(modalities[name], self.size) - 0.5) / _DEVIATION for name in self.spec.names]

    def _indices(self, payload: Tensor) -> Tensor:
        return unpack_integers(payload, self.index_bits, math.prod(self.network.grid)).unflatten(1, self.network.grid)

    def encode(self, modalities: dict[str, Tensor]) -> Tensor:
        return pack_integers(self.network.encode(self._inputs(modalities)), self.index_bits)

    def latent(self, payload: Tensor) -> Tensor:
        """The quantiser's output, [batch, rows, columns, 128]."""
        return self.network.quantiser.lookup(self._indices(payload))

    def decode(self, payload: Tensor) -> dict[str, Tensor]:
        parts = zip(self.spec.names, self.spec.shapes, self.network.decode(self._indices(payload)), strict=True)
        return {name: _resized(output, shape[1:]) * _DEVIATION + 0.5 for name, shape, output in parts}

    def loss(self, modalities: dict[str, Tensor]) -> Tensor:
        """The networks are convolutional, so large images train on a crop."""
        top, left = (int(torch.randint(max(1, side - _CROP + 1), ())) for side in self.size)
        inputs = [images[..., top : top + _CROP, left : left + _CROP] for images in self._inputs(modalities)]
        outputs, commitment = self.network(inputs)
        errors = [functional.mse_loss(output, images) for output, images in zip(outputs, inputs, strict=True)]
        shares = [size / sum(self.spec.sizes) for size in self.spec.sizes]
        return commitment + sum(share * error for share, error in zip(shares, errors, strict=True))
