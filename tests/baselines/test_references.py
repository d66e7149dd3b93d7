"""The reference rows under estimation errors, fed-back CSI and bit errors."""

import numpy as np
import pytest
import torch
from commbench_baselines.gaussian_rd.model import GaussianRateDistortion
from commbench_baselines.hevc_capacity.rates import capacity, compute_achievable_rate
from scipy.optimize import minimize_scalar

import commbench
from commbench.core.notices import say_once


def compute_rate(h, transmitter_estimate=None, receiver_estimate=None, noise_power=0.1):
    """The rate of one sample, whose channels are [block, rx, tx]."""
    channels = (h if estimate is None else estimate for estimate in (h, transmitter_estimate, receiver_estimate))
    tensors = [torch.tensor(np.array(channel), dtype=torch.complex64)[None] for channel in channels]
    return float(compute_achievable_rate(commbench.Link(*tensors, torch.zeros(1), torch.tensor([noise_power]))))


def test_rate_with_perfect_csi_equals_capacity_exactly_whatever_else_is_in_the_batch():
    h = torch.randn(8, 3, 2, 4, dtype=torch.complex64)
    estimate = torch.cat([h[:7], h[7:] + 0.1])
    noise_power = torch.logspace(-3, 1, 8)
    rates = compute_achievable_rate(commbench.Link(h, estimate, estimate, torch.zeros(8), noise_power))
    assert torch.equal(rates[:7], capacity(h, noise_power)[:7])


def test_misaligned_beam_loses_its_squared_cosine():
    rate = compute_rate([[[2, 0]]], transmitter_estimate=[[[np.cos(0.7), 1j * np.sin(0.7)]]])
    assert rate == pytest.approx(np.log2(1 + 40 * np.cos(0.7) ** 2))


def test_power_is_allocated_on_the_transmitters_estimate():
    rate = compute_rate([np.diag([2, 0.1])], transmitter_estimate=[np.diag([0.1, 2])])
    assert rate == pytest.approx(np.log2(1 + 0.01 / 0.1))


def test_power_is_allocated_over_blocks_on_the_transmitters_estimate():
    rate = compute_rate([[[1]], [[3]]], transmitter_estimate=[[[1]], [[0]]])
    assert rate == pytest.approx(np.log2(1 + 2 / 0.1) / 2)


@pytest.mark.parametrize("noise_power", [1e-8, 0.1, 10])
@pytest.mark.parametrize("estimate", [0.8, 1 + 0.3j])
def test_scalar_rate_under_receiver_error_has_its_closed_form(estimate, noise_power):
    signal = abs(estimate) ** 2
    received = 1 + noise_power
    residual = abs(1 - estimate) ** 2 + noise_power
    # The optimal 1 + θ|ĥ|² is the positive root of: residual · u² − signal · u − received.
    root = (signal + np.sqrt(signal**2 + 4 * received * residual)) / (2 * residual)
    expected = (np.log(root) + (root - 1) / signal * (received / root - residual)) / np.log(2)
    rate = compute_rate([[[1]]], receiver_estimate=[[[estimate]]], noise_power=noise_power)
    assert rate == pytest.approx(expected, rel=1e-5)


def test_estimate_of_the_opposite_sign_supports_no_rate():
    assert compute_rate([[[1]]], receiver_estimate=[[[-1]]]) == 0


def test_mimo_rate_under_receiver_error_matches_a_simulation_of_its_definition():
    random = np.random.default_rng(0)

    def draw_normal(*shape):
        return (random.normal(size=shape) + 1j * random.normal(size=shape)) / np.sqrt(2)

    h = draw_normal(3, 2)
    estimate = h + 0.4 * draw_normal(3, 2)
    symbols = draw_normal(2, 3_000) / np.sqrt(2)
    received = h @ symbols + draw_normal(3, 3_000)
    own_distances = np.linalg.norm(received - estimate @ symbols, axis=0) ** 2
    other_codewords = estimate @ draw_normal(2, 500) / np.sqrt(2)
    other_distances = np.linalg.norm(received[:, :, None] - other_codewords[:, None], axis=0) ** 2

    def compute_negative_rate(theta):
        return np.mean(theta * own_distances + np.log(np.exp(-theta * other_distances).mean(1))) / np.log(2)

    expected = -minimize_scalar(compute_negative_rate, bounds=(0, 3), options={"xatol": 0.01}).fun
    assert compute_rate([h], [np.eye(3, 2)], [estimate], noise_power=1) == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("shape", [(1, 2, 2), (1, 3, 2), (4, 2, 8)])
@pytest.mark.parametrize(("error", "minimum_fraction"), [(1e-5, 0.9999), (0.5, 0)])
def test_rate_is_below_capacity_and_approaches_it(shape, error, minimum_fraction):
    h, transmitter_error, receiver_error = torch.randn(3, 64, *shape, dtype=torch.complex64)
    noise_power = torch.logspace(-3, 1, 64)
    link = commbench.Link(h, h + error * transmitter_error, h + error * receiver_error, torch.zeros(64), noise_power)
    fractions = compute_achievable_rate(link) / capacity(h, noise_power)
    assert minimum_fraction <= fractions.min() and fractions.max() <= 1 + 1e-5


@pytest.mark.parametrize(
    ("env", "perfect", "impaired"),
    [
        ("rayleigh-2x2", {}, {"transmitter_error_db": 0}),
        ("rayleigh-2x2", {}, {"receiver_error_db": 10}),
        ("cdl-image-8x2", {"feedback_codec": "perfect"}, {"feedback_codec": "klt", "feedback_bits": 9}),
    ],
)
def test_hevc_capacity_falls_with_csi_error(image_task, env, perfect, impaired):
    perfect_psnr_db, impaired_psnr_db = (
        commbench.evaluate("hevc-capacity", image_task(env, **settings), snr_db=5, samples=6).at(5).psnr_db
        for settings in (perfect, impaired)
    )
    assert impaired_psnr_db < perfect_psnr_db - 0.1


@pytest.mark.parametrize(
    ("settings", "expected_nmse"),
    [
        ({}, 2**-2),
        ({"bit_error_rate": 0.11}, 2**-1),  # H₂(0.11) = 0.5
        ({"bit_error_rate": 0.5}, 1),
        ({"estimation_snr_db": 0}, 0.5 + 0.5 * 2**-2),  # The Wiener error, plus the estimate's own distortion.
    ],
)
def test_gaussian_rd_of_a_white_source_has_its_closed_form(settings, expected_nmse):
    h, noise = torch.randn(2, 20_000, 1, 2, 2, dtype=torch.complex64)
    reference = GaussianRateDistortion(commbench.CSISpec((1, 2, 2), 2, (1, 2, 1)), bits=8)
    reference.fit([h])
    batch = {"source": h, "estimate": h + noise} if "estimation_snr_db" in settings else {"source": h}
    nmse = reference.measure(commbench.load_task("cdl-8x2", settings=settings), batch)["nmse"].mean()
    assert float(nmse) == pytest.approx(expected_nmse, rel=0.02)


@pytest.mark.parametrize("settings", [{}, {"estimation_snr_db": 0}, {"bit_error_rate": 0.1}])
def test_truncation_floor_reports_that_it_ignores_an_impairment(capsys, settings):
    say_once.cache_clear()
    commbench.evaluate("truncation-floor", commbench.load_task("cdl-8x2", settings=settings), samples=2)
    assert capsys.readouterr().err.count("remains a lower bound") == len(settings)
