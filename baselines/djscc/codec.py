"""The codec classes that the deep JSCC schemes derive from."""

import math

import torch
from torch import Tensor

from commbench import ImageCodec, ImageSpec, Link, LinkState
from commbench.nn import apply_matrices, lmmse, normalise_power, subchannel_snr, svd_precoder

GRID = 8
_PIXEL_DEVIATION = 0.25
_OVER_BUDGET, _TILES_IN_TRAINING = 1e3, 6


def snr_feature(snr: Tensor) -> Tensor:
    """A linear SNR as a network's input: decibels, centred on 10 and in tens."""
    return snr.clamp(1e-3, 1e4).log10() - 1


class DeepJSCC(ImageCodec):
    """An image becomes an 8 × 8 latent, whose channels are dealt to `streams` streams of `length` symbols."""

    tile = (32, 32)
    share_power = False
    """Whether a large image's tiles share its power as the network sees fit. Otherwise each gets as much."""

    def __init__(self, spec: ImageSpec, streams: int, length: int) -> None:
        super().__init__(spec)
        self.streams, self.length = streams, length
        self.stream_channels = 2 * math.ceil(length / GRID**2)
        self.latent = streams * self.stream_channels

    def analyse(self, images: Tensor, condition: Tensor) -> Tensor:
        """Standardised images -> the latent, [batch, latent, 8, 8]."""
        return self.encoder(images, condition)  # type: ignore[operator]

    def synthesise(self, latent: Tensor, condition: Tensor) -> Tensor:
        return self.decoder(latent, condition)  # type: ignore[operator]

    def to_streams(self, images: Tensor, condition: Tensor) -> Tensor:
        """complex64 [batch, stream, length], with a total power of 1 unless the tiles share it."""
        latent = self.analyse((images - 0.5) / _PIXEL_DEVIATION, condition)
        # Neighbouring channels go to different streams, so a wider latent extends a narrower one.
        parts = latent.reshape(len(latent), -1, self.streams, 2, GRID**2).permute(0, 2, 1, 4, 3)
        streams = torch.view_as_complex(parts.contiguous()).flatten(2)[..., : self.length]
        # An encoder sees one tile. It is the link that scales a whole image down to its budget.
        return _OVER_BUDGET * streams if self.share_power else normalise_power(streams)

    def from_streams(self, streams: Tensor, condition: Tensor) -> Tensor:
        """Images from estimates of the streams, each scaled to about unit power."""
        streams = torch.nn.functional.pad(streams, (0, self.stream_channels // 2 * GRID**2 - self.length))
        parts = torch.view_as_real(streams).unflatten(2, (-1, GRID**2)).permute(0, 2, 1, 4, 3)
        latent = parts.reshape(len(streams), self.latent, GRID, GRID)
        return self.synthesise(latent, condition) * _PIXEL_DEVIATION + 0.5

    def loss(self, images: Tensor, link: Link) -> Tensor:
        """The mean of each image's log MSE, which is the board's PSNR up to a sign and a scale."""
        if self.share_power:
            return self._shared_power_loss(images, link)
        return ((self(images, link) - images).square().mean((1, 2, 3)) + 1e-6).log().mean()

    def _shared_power_loss(self, images: Tensor, link: Link) -> Tensor:
        """Groups of images stand for a photograph's tiles, under one link and one power. Some are faded, like sky."""
        group = math.gcd(len(images), _TILES_IN_TRAINING)
        mean = images.mean((2, 3), keepdim=True)
        contrast = torch.empty_like(mean[:, :1]).uniform_(-1.3, 0.5).clamp(max=0).mul(math.log(10)).exp()
        images = mean + contrast * (images - mean)
        shared = {name: part[::group].repeat_interleave(group, 0) for name, part in vars(link).items()}
        link = Link.of(shared | {"noise": link.noise})
        symbols = self.encode(images, link.at_transmitter(self.uses_csit))
        symbols = normalise_power(symbols.reshape(-1, 1, group * symbols[0].numel())).view_as(symbols) / math.sqrt(
            symbols.shape[1]
        )
        received = apply_matrices(link.h_true, symbols) + link.noise * link.noise_power.sqrt()[:, None, None]
        errors = (self.decode(received, link.at_receiver(self.uses_csit)) - images).square()
        return (errors.reshape(len(images) // group, -1).mean(1) + 1e-6).log().mean()


class PrecodedJSCC(DeepJSCC):
    """Closed loop: SVD precoding makes parallel sub-channels, and both networks are told their SNRs."""

    uses_csit = True

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec, min(spec.num_tx, spec.num_rx), spec.channel_uses)

    def _subchannels(self, h: Tensor | None, noise_power: Tensor) -> tuple[Tensor, Tensor]:
        assert h is not None
        precoder, gains = svd_precoder(h)
        return precoder, snr_feature(subchannel_snr(gains, noise_power)).mean(1)

    def encode(self, images: Tensor, state: LinkState) -> Tensor:
        precoder, condition = self._subchannels(state.h, state.noise_power)
        return apply_matrices(precoder, self.to_streams(images, condition))

    def decode(self, received: Tensor, state: LinkState) -> Tensor:
        precoder, condition = self._subchannels(state.h_at_transmitter, state.noise_power)
        # With exact knowledge, this is the combiner Uᴴ and then MMSE scaling of each sub-channel.
        assert state.h is not None
        streams, _ = lmmse(state.h @ precoder / math.sqrt(self.streams), received, state.noise_power)
        return self.from_streams(streams, condition)
