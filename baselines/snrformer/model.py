"""A transformer for SVD-precoded links, in which the sub-channels' SNRs steer every block."""

import torch
from torch import Tensor, nn

from commbench import ImageSpec

from ..djscc.codec import GRID, PrecodedJSCC
from ..transformer.block import Block

PATCH = 4
STEERING_WIDTH = 32


class SteeredBlock(Block):
    """Attention with a learned bias for each offset between patches, then a gated MLP."""

    offsets: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.steering = nn.Linear(STEERING_WIDTH, 4 * width)
        for parameter in self.steering.parameters():
            nn.init.zeros_(parameter)

        places, steps = torch.arange(GRID), torch.arange(1 - GRID, GRID)
        flat = (places[:, None] * len(steps) + places).flatten()
        self.register_buffer("offsets", flat[:, None] - flat + len(steps) ** 2 // 2, persistent=False)
        # Each head starts on one of the four neighbours, so attention need not first discover the grid.
        centres = torch.tensor([[0.0, 1], [1, 0], [0, -1], [-1, 0]]).repeat(self.heads, 1)[: self.heads]
        self.bias = nn.Parameter(-0.3 * torch.cdist(centres, torch.cartesian_prod(steps, steps).float()))

    def forward(self, tokens: Tensor, steering: Tensor) -> Tensor:  # type: ignore[override]
        scale, shift, mlp_scale, mlp_shift = self.steering(steering)[:, None].chunk(4, 2)
        tokens = tokens + self.attention(_steered(tokens, scale, shift), 4 * self.bias[:, self.offsets])
        return tokens + self.mlp(_steered(tokens, mlp_scale, mlp_shift))


def _steered(tokens: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift, nn.functional.layer_norm(tokens, tokens.shape[2:]), 1 + scale)


class Transformer(nn.Module):
    """[batch, inputs, 8, 8] and the sub-channels' log SNRs -> [batch, outputs, 8, 8]."""

    def __init__(self, inputs: int, outputs: int, streams: int, width: int, blocks: int) -> None:
        super().__init__()
        self.steering = nn.Sequential(
            nn.Linear(streams, 2 * STEERING_WIDTH), nn.SiLU(), nn.Linear(2 * STEERING_WIDTH, STEERING_WIDTH), nn.SiLU()
        )
        self.gains = nn.Linear(STEERING_WIDTH, inputs + outputs)
        for parameter in self.gains.parameters():
            nn.init.zeros_(parameter)
        self.embed = nn.Linear(inputs, width)
        self.positions = nn.Parameter(0.1 * torch.randn(1, GRID**2, width))
        self.blocks = nn.ModuleList(SteeredBlock(width) for _ in range(blocks))
        self.project = nn.Linear(width, outputs)

    def forward(self, maps: Tensor, log_snr: Tensor) -> Tensor:
        steering = self.steering(log_snr)
        # At the latent, these gains are the power allocation over the sub-channels, and its inverse.
        gains = self.gains(steering).float().sigmoid()[:, None] * 2
        tokens = self.embed(maps.flatten(2).mT * gains[..., : maps.shape[1]])
        tokens = tokens + self.positions.to(tokens.dtype)
        for block in self.blocks:
            tokens = block(tokens, steering)
        return (self.project(tokens).float() * gains[..., maps.shape[1] :]).mT.unflatten(2, (GRID, GRID))


class SNRFormer(PrecodedJSCC):
    """It sees a link only as its sub-channels' SNRs, so one model serves every link with as many streams."""

    def __init__(self, spec: ImageSpec, width: int = 128, blocks: int = 4, share_power: bool = False) -> None:
        super().__init__(spec)
        self.share_power = share_power
        self.encoder = Transformer(3 * PATCH**2, self.latent, self.streams, width, blocks)
        self.decoder = Transformer(self.latent, 3 * PATCH**2, self.streams, width, blocks)

    def analyse(self, images: Tensor, condition: Tensor) -> Tensor:
        return self.encoder(nn.functional.pixel_unshuffle(images, PATCH), condition)

    def synthesise(self, latent: Tensor, condition: Tensor) -> Tensor:
        return nn.functional.pixel_shuffle(self.decoder(latent, condition), PATCH)
