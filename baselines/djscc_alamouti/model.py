"""The diversity scheme of "Space-time design for deep joint source channel coding of images over MIMO channels"."""

import torch
from torch import Tensor

from commbench import CommbenchError, ImageSpec, LinkState
from commbench.nn import SpaceTimeCode

from ..djscc import backbone
from ..djscc.codec import DeepJSCC, snr_feature


class AlamoutiDJSCC(DeepJSCC):
    """One stream under an orthogonal space-time code. The decoder is told the SNR after combining."""

    uses_csit = False

    def __init__(self, spec: ImageSpec, width: int = 64, blocks: int = 3, patches: bool = False) -> None:
        code = SpaceTimeCode(spec.num_tx)
        if spec.channel_uses < code.slots:
            raise CommbenchError(f"The space-time code needs {code.slots} channel uses. Raise bandwidth_ratio.")
        super().__init__(spec, 1, code.capacity(spec.channel_uses))
        self.code = code
        self.encoder = backbone.encoder(self.latent, 1, width, blocks, patches)
        self.decoder = backbone.decoder(self.latent, 2, width, blocks, patches)

    def encode(self, images: Tensor, state: LinkState) -> Tensor:
        stream = self.to_streams(images, snr_feature(1 / state.noise_power[:, None]))
        return self.code.encode(stream[:, 0], self.spec.channel_uses)

    def decode(self, received: Tensor, state: LinkState) -> Tensor:
        assert state.h is not None
        combined, gain = self.code.combine(received, state.h)
        noise_power = state.noise_power[:, None]
        snrs = torch.cat([1 / noise_power, gain.mean(1, keepdim=True) / noise_power], 1)
        return self.from_streams((combined / (gain + noise_power))[:, None], snr_feature(snrs))
