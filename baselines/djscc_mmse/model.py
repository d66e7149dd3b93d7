"""The multiplexing scheme of "Space-time design for deep joint source channel coding of images over MIMO channels"."""

import math

import torch
from torch import Tensor, nn

from commbench import ImageSpec, LinkState
from commbench.nn import lmmse

from ..djscc import backbone
from ..djscc.codec import DeepJSCC, snr_feature


class MMSEDJSCC(DeepJSCC):
    """A stream per antenna, equalised by LMMSE plus a learned residual. The decoder is told each one's SINR."""

    uses_csit = False

    def __init__(self, spec: ImageSpec, width: int = 64, blocks: int = 3, patches: bool = False) -> None:
        super().__init__(spec, spec.num_tx, spec.channel_uses)
        self.encoder = backbone.encoder(self.latent, 1, width, blocks, patches)
        self.decoder = backbone.decoder(self.latent, 1 + self.streams, width, blocks, patches)
        inputs, output = 2 * spec.num_rx * (1 + spec.num_tx), nn.Linear(128, 2 * self.streams)
        self.residual = nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(True), nn.Linear(128, 128), nn.ReLU(True), output)
        nn.init.zeros_(output.weight)

    def encode(self, images: Tensor, state: LinkState) -> Tensor:
        return self.to_streams(images, snr_feature(1 / state.noise_power[:, None]))

    def decode(self, received: Tensor, state: LinkState) -> Tensor:
        assert state.h is not None
        streams, error = lmmse(state.h / math.sqrt(self.streams), received, state.noise_power)
        h_per_use = state.h.mT.flatten(2).repeat_interleave(self.length // state.h.shape[1], 1)
        residual = self.residual(torch.view_as_real(torch.cat([received.mT, h_per_use], 2)).flatten(2))
        streams = streams + torch.view_as_complex(residual.float().unflatten(2, (-1, 2))).mT
        snrs = torch.cat([1 / state.noise_power[:, None], (1 / error - 1).mean(1)], 1)
        return self.from_streams(streams, snr_feature(snrs))
