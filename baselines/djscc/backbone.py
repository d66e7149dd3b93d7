"""Residual blocks between attention gates, from a 32 × 32 image to an 8 × 8 latent and back.

There are two forms. The strided one has one block at half the width on 16 × 16, and `blocks` on 8 × 8. With `patches`,
each 4 × 4 patch is one position from the start, and most of the weights act on one position at a time.
"""

import torch
from torch import Tensor, nn

from commbench.nn import AttentionGate

PATCH = 4


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(nn.functional.silu(self.first(features)))


class GLUBlock(nn.Module):
    """A residual block whose activation is a product of two feature maps."""

    def __init__(self, width: int, hidden: int, kernel: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, 2 * hidden, kernel, padding=kernel // 2)
        self.second = nn.Conv2d(hidden, width, 1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        normalised = nn.functional.rms_norm(features.movedim(1, 3), features.shape[1:2], eps=1e-2).movedim(3, 1)
        assert self.first.bias is not None
        # Halving the kernel leaves two dense outputs, on which a CPU is faster than on the halves of one.
        gate, signal = (
            nn.functional.conv2d(normalised, kernel, bias, padding=self.first.padding)
            for kernel, bias in zip(self.first.weight.chunk(2), self.first.bias.chunk(2), strict=True)
        )
        return features + self.second(nn.functional.silu(gate, inplace=True) * signal)


class GatedNetwork(nn.ModuleList):
    """Layers in sequence, of which the gates also get the channel-state vector."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(layers)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        features = features.contiguous(memory_format=torch.channels_last)
        for layer in self:
            features = layer(features, condition) if isinstance(layer, AttentionGate) else layer(features)
        return features.float()


def _stage(width: int, blocks: int, conditions: int) -> list[nn.Module]:
    return [layer for _ in range(blocks) for layer in (ResidualBlock(width), AttentionGate(width, conditions))]


def _patch_stage(inputs: int, outputs: int, width: int, blocks: int, conditions: int) -> list[nn.Module]:
    """The 1 × 1 blocks bend a patch's colour into a curve that fills several symbols, which protects it from noise.

    With 3 × 3 blocks alone, the code for coarse detail stays nearly linear, and has twice the error.
    """
    layers: list[nn.Module] = [nn.Conv2d(inputs, width, 1)]
    for _ in range(blocks):
        layers += [GLUBlock(width, width // 2, 3), GLUBlock(width, 2 * width, 1), GLUBlock(width, 2 * width, 1)]
        layers.append(AttentionGate(width, conditions))
    return [*layers, nn.Conv2d(width, outputs, 1)]


def encoder(latent: int, conditions: int, width: int, blocks: int, patches: bool) -> GatedNetwork:
    """[batch, 3, 32, 32] -> [batch, latent, 8, 8]."""
    if patches:
        stage = _patch_stage(3 * PATCH**2, latent, width, blocks, conditions)
        return GatedNetwork(nn.PixelUnshuffle(PATCH), *stage, AttentionGate(latent, conditions))
    return GatedNetwork(
        nn.Conv2d(3, width // 2, 4, stride=2, padding=1),
        *_stage(width // 2, 1, conditions),
        nn.Conv2d(width // 2, width, 4, stride=2, padding=1),
        *_stage(width, blocks, conditions),
        nn.Conv2d(width, latent, 3, padding=1),
        AttentionGate(latent, conditions),
    )


def decoder(latent: int, conditions: int, width: int, blocks: int, patches: bool) -> GatedNetwork:
    """The encoder's mirror."""
    if patches:
        stage = _patch_stage(latent, 3 * PATCH**2, width, blocks, conditions)
        return GatedNetwork(AttentionGate(latent, conditions), *stage, nn.PixelShuffle(PATCH))
    return GatedNetwork(
        AttentionGate(latent, conditions),
        nn.Conv2d(latent, width, 3, padding=1),
        *_stage(width, blocks, conditions),
        nn.ConvTranspose2d(width, width // 2, 4, stride=2, padding=1),
        *_stage(width // 2, 1, conditions),
        nn.Conv2d(width // 2, 12, 3, padding=1),
        nn.PixelShuffle(2),
    )
