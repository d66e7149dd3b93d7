"""The parallel structure of "Deep Joint Source Channel Coding With Attention Modules Over MIMO Channels"."""

import torch
from torch import Tensor, nn

from commbench import ImageSpec

from ..djscc import backbone
from ..djscc.codec import PrecodedJSCC


class ParallelADJSCC(PrecodedJSCC):
    """A sub-network per sub-channel at each end, which together have the serial structure's width.

    Their gates get all the SNRs and their own one-hot index. The paper's text does not say how the
    sub-decoders' outputs are joined: here they are added.
    """

    def __init__(self, spec: ImageSpec, width: int = 64, blocks: int = 3, patches: bool = False) -> None:
        super().__init__(spec)
        sizes = (self.stream_channels, 2 * self.streams, max(2, width // self.streams), blocks, patches)
        self.encoders = nn.ModuleList(backbone.encoder(*sizes) for _ in range(self.streams))
        self.decoders = nn.ModuleList(backbone.decoder(*sizes) for _ in range(self.streams))

    def _with_index(self, condition: Tensor) -> list[Tensor]:
        one_hot = torch.eye(self.streams, device=condition.device)
        return [torch.cat([condition, index.expand_as(condition)], 1) for index in one_hot]

    def analyse(self, images: Tensor, condition: Tensor) -> Tensor:
        latents = [
            encoder(images, own) for encoder, own in zip(self.encoders, self._with_index(condition), strict=True)
        ]
        return torch.stack([latent.unflatten(1, (-1, 2)) for latent in latents], 2).flatten(1, 3)

    def synthesise(self, latent: Tensor, condition: Tensor) -> Tensor:
        latents = latent.unflatten(1, (-1, self.streams, 2)).unbind(2)
        parts = zip(self.decoders, latents, self._with_index(condition), strict=True)
        return torch.stack([decoder(own.flatten(1, 2), index) for decoder, own, index in parts]).sum(0)
