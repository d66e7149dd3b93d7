"""One's own loop over the differentiable link. An argument names a folder of images to use in place of CIFAR-10."""

import sys

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

import commbench
from commbench.nn import lmmse, normalise_power


class Patches(commbench.ImageCodec):
    """A linear map of each 4 × 4 patch, with a stream on each of two antennas."""

    def __init__(self, spec: commbench.ImageSpec) -> None:
        super().__init__(spec)
        self.encoder = nn.Conv2d(3, 16, 4, stride=4)
        self.decoder = nn.ConvTranspose2d(16, 3, 4, stride=4)

    def encode(self, images: Tensor, state: commbench.LinkState) -> Tensor:
        latent = self.encoder(images - 0.5).reshape(len(images), 2, -1, 2)
        return normalise_power(torch.view_as_complex(latent.contiguous()))

    def decode(self, received: Tensor, state: commbench.LinkState) -> Tensor:
        assert state.h is not None
        streams, _ = lmmse(state.h / 2**0.5, received, state.noise_power)
        return self.decoder(torch.view_as_real(streams).reshape(len(streams), 16, 8, 8)) / 4 + 0.5


if __name__ == "__main__":
    task = commbench.load_task("rayleigh-2x2", data=sys.argv[1] if sys.argv[1:] else None)
    assert isinstance(task, commbench.ImageTask)
    codec, data = Patches(task.spec), task.dataset("train")
    optimizer = torch.optim.Adam(codec.parameters(), 1e-2)
    for images in DataLoader(data, 32, sampler=RandomSampler(range(task.size("train")), num_samples=32 * 300)):
        link = task.draw_state(len(images))
        received = task.transmit(codec.encode(images, link.at_transmitter(codec.uses_csit)), link)
        optimizer.zero_grad()
        (codec.decode(received, link.at_receiver(codec.uses_csit)) - images).square().mean().backward()
        optimizer.step()
    record = commbench.evaluate(codec, task, snr_db=10, split="validation")
    print(f"Validation PSNR in dB: {record.at(10).psnr_db:.2f}")
