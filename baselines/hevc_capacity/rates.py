"""The rates of an ideal channel code, with perfect and with estimated channels.

Channels are complex [batch, block, rx, tx], and the transmit power is 1 on average over the blocks.
"""

import math

import torch
from torch import Tensor

from commbench import Link
from commbench.nn import water_filling

# The search range of log2(θ σ²). Any θ gives an achievable rate, and the best is 1/σ² with a perfect estimate.
_LOG_THETA_RANGE = (-60.0, 20.0)
_BISECTION_STEPS = 40


def capacity(h: Tensor, noise_power: Tensor) -> Tensor:
    """Return the bits per use [batch] of channels that both ends know."""
    snr = h.shape[1] * torch.linalg.svdvals(h).flatten(1).double().square() / noise_power[:, None]
    return torch.log2(1 + water_filling(snr) * snr).sum(1) / h.shape[1]


def compute_achievable_rate(link: Link) -> Tensor:
    """Return the bits per use [batch] when each end takes its estimate for the channel.

    The transmitter precodes and water-fills on its estimate, and the receiver decodes to the nearest codeword under
    its own. The code rate is ideal: it is the highest that this draw of the channel and of the errors supports.
    """
    perfect_rates = capacity(link.h_true, link.noise_power)
    is_perfect = ((link.h_at_transmitter == link.h_true) & (link.h_at_receiver == link.h_true)).flatten(1).all(1)
    if is_perfect.all():
        return perfect_rates
    # In units of the noise's amplitude, so that σ² = 1 from here on.
    scale = link.noise_power.double().rsqrt()[:, None, None, None]
    precoder = _compute_precoder(scale * link.h_at_transmitter)
    rates = _compute_gmi((scale * link.h_true) @ precoder, (scale * link.h_at_receiver) @ precoder)
    return torch.where(is_perfect, perfect_rates, rates)


def _compute_precoder(h: Tensor) -> Tensor:
    """Return the SVD precoder [batch, block, tx, stream] with its water-filling amplitudes, for unit noise."""
    _, gains, right_vectors = torch.linalg.svd(h, full_matrices=False)
    block_count = h.shape[1]
    shares = water_filling(block_count * gains.square().flatten(1)).view_as(gains)
    return right_vectors.mH * (block_count * shares).sqrt()[..., None, :]


def _compute_gmi(channel: Tensor, estimate: Tensor) -> Tensor:
    """Return the generalized mutual information in bits [batch] of y = Gx + n, decoded by the least |y − Ĝx|².

    With unit Gaussian x and n, it is the maximum over θ ≥ 0 of the blocks' mean of

        log det(I + θ ĜĜᴴ) + θ tr((I + θ ĜĜᴴ)⁻¹ E[yyᴴ]) − θ E|y − Ĝx|².

    That is concave in θ, never exceeds log det(I + GGᴴ), and reaches it if Ĝ = G.
    """
    eigenvalues, eigenvectors = torch.linalg.eigh(estimate @ estimate.mH)
    eigenvalues = eigenvalues.clamp_min(0).flatten(1)
    received_powers = 1 + (eigenvectors.mH @ channel).abs().square().sum(-1).flatten(1)
    residual_power = (1 + (channel - estimate).abs().square().sum(-1)).flatten(1).sum(1, keepdim=True)

    lower = torch.full_like(residual_power, _LOG_THETA_RANGE[0])
    upper = torch.full_like(residual_power, _LOG_THETA_RANGE[1])
    for _ in range(_BISECTION_STEPS):
        middle = (lower + upper) / 2
        factors = 1 + middle.exp2() * eigenvalues
        slope = (eigenvalues / factors + received_powers / factors.square()).sum(1, keepdim=True) - residual_power
        lower = torch.where(slope > 0, middle, lower)
        upper = torch.where(slope > 0, upper, middle)

    theta = lower.exp2()
    factors = 1 + theta * eigenvalues
    nats = (factors.log() + theta * received_powers / factors).sum(1) - (theta * residual_power)[:, 0]
    return nats.clamp_min(0) / (math.log(2) * channel.shape[1])
