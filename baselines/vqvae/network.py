"""The networks of Table I in "Streamlining Multimodal Data Fusion in Wireless Communication and Sensor Networks"."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from commbench.nn import FusedQuantiser

WIDTH = 128
COMMITMENT = 0.25
Pair = tuple[int, int]


class Stage(NamedTuple):
    """One of the encoder's two strided convolutions, and the decoder's transposed one that undoes it."""

    kernel: Pair
    stride: Pair
    up_kernel: Pair | None = None


def latent_grid(size: Pair, stages: Sequence[Stage]) -> Pair:
    for (kernel_rows, kernel_columns), (row_stride, column_stride), _ in stages:
        size = (
            (size[0] + 2 - kernel_rows) // row_stride + 1,
            (size[1] + 2 - kernel_columns) // column_stride + 1,
        )
    return size


class ResidualStack(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(),
                nn.Conv2d(WIDTH, 32, 3, padding=1, bias=False),
                nn.ReLU(inplace=True),
                nn.Conv2d(32, WIDTH, 1, bias=False),
            )
            for _ in range(2)
        )

    def forward(self, features: Tensor) -> Tensor:
        for block in self.blocks:
            features = features + block(features)
        return features.relu()


def _encoder(channels: int, outer: Stage, inner: Stage, deep: bool) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, 64, outer.kernel, outer.stride, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(64, WIDTH, inner.kernel, inner.stride, padding=1),
        *([nn.ReLU(inplace=True), nn.Conv2d(WIDTH, WIDTH, 3, padding=1)] if deep else []),
        ResidualStack(),
        nn.Conv2d(WIDTH, WIDTH, 1),
    )


def _decoder(channels: int, outer: Stage, inner: Stage) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
        ResidualStack(),
        nn.ConvTranspose2d(WIDTH, 64, inner.up_kernel or inner.kernel, inner.stride, padding=1),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(64, channels, outer.up_kernel or outer.kernel, outer.stride, padding=1),
    )


class MultimodalVQVAE(nn.Module):
    """An encoder and a decoder per modality, round one codebook. A modality is [batch, channel, *size].

    `deep` adds the encoder's third convolution, which the table has for images and not for CSI.
    """

    def __init__(
        self, channels: Sequence[int], size: Pair, stages: tuple[Stage, Stage], codes: int, deep: bool
    ) -> None:
        super().__init__()
        self.size = size
        self.grid = latent_grid(size, stages)
        self.encoders = nn.ModuleList(_encoder(count, *stages, deep) for count in channels)
        self.quantiser = FusedQuantiser(codes, WIDTH)
        self.decoders = nn.ModuleList(_decoder(count, *stages) for count in channels)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def encode(self, modalities: Sequence[Tensor]) -> Tensor:
        """One index per position, int64 [batch, *grid]."""
        return self.quantiser.indices(self._latents(modalities))

    def decode(self, indices: Tensor) -> list[Tensor]:
        return self._reconstruct(self.quantiser.lookup(indices), self.size)

    def forward(self, modalities: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The reconstructions, differentiably, and the weighted commitment loss."""
        quantised, commitment = self.quantiser(self._latents(modalities))
        return self._reconstruct(quantised, modalities[0].shape[2:]), COMMITMENT * commitment

    def _latents(self, modalities: Sequence[Tensor]) -> list[Tensor]:
        return [encoder(x).movedim(1, -1) for encoder, x in zip(self.encoders, modalities, strict=True)]

    def _reconstruct(self, quantised: Tensor, size: tuple[int, ...]) -> list[Tensor]:
        outputs = [decoder(quantised.movedim(-1, 1)).float() for decoder in self.decoders]
        if outputs[0].shape[2:] == size:
            return outputs
        # The strides do not divide this size.
        return [nn.functional.interpolate(output, size, mode="bilinear") for output in outputs]
