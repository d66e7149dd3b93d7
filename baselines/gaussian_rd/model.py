"""The rate-distortion curve of a Gaussian source with the channel's covariance."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from commbench import CSICodec, CSISpec, Reference, Task

from ..klt.transform import ChannelKLT


def water_level(variances: Tensor, bits: float) -> Tensor:
    """Reverse water-filling: the distortion D at which Σ max(0, log2(variance / D)) = bits.

    `variances` are those of complex components, in descending order.
    """
    logs = variances.double().clamp_min(1e-30).log2()
    levels = (logs.cumsum(0) - bits) / torch.arange(1, len(logs) + 1, device=logs.device)
    return levels.max().exp2().float()


def compute_bsc_capacity(bit_error_rate: float) -> float:
    """Return the bits that one use of a binary symmetric channel carries: 1 − H₂(bit_error_rate)."""
    probabilities = (bit_error_rate, 1 - bit_error_rate)
    return 1 + sum(probability * math.log2(probability) for probability in probabilities if probability)


class GaussianRateDistortion(Reference, CSICodec):
    """The error of the ideal test channel, in expectation over its noise, over the mean channel power.

    Theory gives a ratio of means where `nmse_db` is a mean of ratios, so this is a yardstick and
    not a strict bound.

    Under estimation noise it codes the Wiener estimate of each component, which is optimal for a
    Gaussian source. Under bit errors its rate is the capacity of the binary symmetric channel.
    """

    one_model = True
    rms: Tensor

    def __init__(self, spec: CSISpec, bits: int, delay_vectors: int = 24, components: int = 384) -> None:
        super().__init__(spec, bits)
        self.transform = ChannelKLT(spec, delay_vectors, components)
        self.register_buffer("rms", torch.zeros(()))

    @classmethod
    def supports(cls, spec: CSISpec, point: float) -> bool:
        return spec.source != "eigenvectors"

    def fit(self, batches: Iterable[Tensor]) -> None:
        self.transform.fit(batches)
        self.rms.copy_(torch.cat([h.flatten(1).norm(dim=1) for h in batches]).square().mean().sqrt())

    def measure(self, task: Task, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        h = batch["source"]
        settings = task.environment.fields
        coefficients = self.transform(h)
        outside = (h - self.transform.inverse(coefficients)).flatten(1).norm(dim=1).square()
        variances = self.transform.deviations.square()
        estimates = coefficients
        if "estimate" in batch:
            noise_power = self.rms.square() / h[0].numel() * 10 ** (-settings["estimation_snr_db"] / 10)
            wiener_gains = variances / (variances + noise_power)
            estimates = wiener_gains * self.transform(batch["estimate"])
            variances = wiener_gains * variances
        level = water_level(variances, self.bits * compute_bsc_capacity(settings["bit_error_rate"]))
        gains = 1 - (level / variances).clamp(max=1)
        inside = ((coefficients - gains * estimates).abs().square() + gains * level).sum(1)
        return {"nmse": (inside + outside) / self.rms.square()}
