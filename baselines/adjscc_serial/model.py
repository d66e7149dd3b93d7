"""The serial structure of "Deep Joint Source Channel Coding With Attention Modules Over MIMO Channels"."""

from commbench import ImageSpec

from ..djscc import backbone
from ..djscc.codec import PrecodedJSCC


class SerialADJSCC(PrecodedJSCC):
    """One network at each end for all sub-channels, with their SNRs into every attention gate."""

    def __init__(self, spec: ImageSpec, width: int = 64, blocks: int = 3, patches: bool = False) -> None:
        super().__init__(spec)
        self.encoder = backbone.encoder(self.latent, self.streams, width, blocks, patches)
        self.decoder = backbone.decoder(self.latent, self.streams, width, blocks, patches)
