"""The channels, against Sionna's own routines and the standard's figures."""

import math
import subprocess
import sys

import pytest
import torch
from plain_sionna import sionna_cdl, sionna_channels

import commbench
from commbench.core.catalog import load_environment
from commbench.core.splits import SPLITS
from commbench.data.streams import chunk_seed
from commbench.phy.paths import draw_paths, scenario, topology
from commbench.phy.seeding import seeded_sionna
from commbench.tasks.csi.channels import frequency_response, subcarrier_frequencies


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {}),
        (
            {"profile": "D", "doppler_hz": 900, "ue_polarisation": "cross", "bs_columns": 3},
            {"profile": "D", "doppler_hz": 900, "ue": (2, 1, "dual", "cross"), "bs": (2, 3, "dual", "cross")},
        ),
        ({"profile": "A", "bs_polarisation": "V"}, {"profile": "A", "bs": (2, 2, "single", "V")}),
    ],
)
def test_channels_equal_the_slot_mean_of_sionnas_from_the_same_seed(settings, arguments):
    link = commbench.load_task("cdl-8x2", settings=settings).environment.downlink
    gains, delays_s = draw_paths(link, 6, seed=7)
    expected = sionna_channels(sionna_cdl(**arguments), 6, seed=7).mean(-2)[:, 0, :, 0]
    torch.testing.assert_close(
        frequency_response(gains, delays_s, subcarrier_frequencies(624, 15e3)), expected, atol=2e-4, rtol=0
    )


@pytest.mark.parametrize(("pattern", "expected_ns", "tolerance"), [("omni", 300, 0.02), ("38.901", 75, 0.1)])
def test_measured_delay_spread(pattern, expected_ns, tolerance):
    link = commbench.load_task("cdl-8x2", settings={"bs_pattern": pattern}).environment.downlink
    gains, delays_s = draw_paths(link, 1_000, seed=0)
    power = gains.abs().square().mean((0, 1, 2))
    weights, delays_ns = power / power.sum(), delays_s[0] * 1e9
    spread = (weights @ (delays_ns - weights @ delays_ns).square()).sqrt()
    assert spread == pytest.approx(expected_ns, rel=tolerance)


def test_a_draw_depends_on_its_seed_alone(cdl):
    h = cdl.draw(300, seed=1)
    assert (h.shape, h.dtype) == ((300, 2, 8, 624), torch.complex64)
    torch.testing.assert_close(cdl.draw(3, seed=1), h[:3])
    for other in (2, 1 + 2**32, -1):
        assert not torch.allclose(cdl.draw(3, seed=other), h[:3])


def test_the_streams_share_no_seed_and_no_sample(cdl):
    seeds = [{chunk_seed(0, split, chunk) for chunk in (0, 1, 2**30 - 1, 2**31 + 5, 2**40)} for split in SPLITS]
    assert all({seed >> 30 for seed in own} == {index} for index, own in enumerate(seeds))
    entries = torch.cat([cdl.sources(split, torch.arange(500))[:, 0, 0, 0] for split in SPLITS])
    assert len(set(entries.tolist())) == 1_500


def test_the_dataset_works_with_a_data_loader(cdl):
    data = cdl.dataset("validation")
    assert len(data) == 1_500
    batch = next(iter(torch.utils.data.DataLoader(data, batch_size=5)))
    torch.testing.assert_close(batch[4], data[4])
    torch.testing.assert_close(data[:5], batch)
    torch.testing.assert_close(data[-1], data[1_499])
    with pytest.raises(IndexError):
        data[1_500]


def test_the_callers_random_state_is_left_alone():
    program = (
        "import torch, commbench; torch.manual_seed(3); before = torch.get_rng_state();"
        "task = commbench.load_task('cdl-8x2'); task.draw(1); commbench.evaluate('vqvae', task, bits=36, samples=2);"
        "assert torch.equal(before, torch.get_rng_state())"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("model", ["uma", "umi", "rma", "inh"])
def test_system_level_paths_equal_the_slot_mean_of_sionnas_from_the_same_seed(model):
    link = commbench.load_task("cdl-8x2", settings={"model": model, "doppler_hz": 400}).environment.downlink
    gains, delays_s = draw_paths(link, 12, seed=7)
    plain = scenario(link)
    with seeded_sionna(7):
        plain.set_topology(*topology(link, 12))
        expected, expected_delays_s = plain(14, 14e3)
    torch.testing.assert_close(gains, expected.mean(-1)[:, 0, :, 0], atol=1e-4, rtol=0)
    assert torch.equal(delays_s, expected_delays_s[:, 0, 0])


def test_the_mixed_channel_has_every_profile_and_its_range_of_spreads():
    task = commbench.load_task("cdl-mixed-8x2")
    gains, delays_s = draw_paths(task.environment.downlink, 250, seed=0)
    paths = (gains[:, 0, 0] != 0).sum(1)
    assert set(paths.tolist()) == {13, 14, 23, 24}  # D, E, A and B, C
    spreads_ns = delays_s[paths == 24].amax(1) / 8.6523e-9  # CDL-C's last normalised delay
    assert 30 <= spreads_ns.min() < 60 and 270 < spreads_ns.max() <= 300.1
    torch.testing.assert_close(task.draw(9).abs().square().mean((1, 2, 3)), torch.ones(9))


@pytest.mark.parametrize(
    ("env", "shape", "source_bits"),
    [
        ("cdl-mixed-8x2", (2, 8, 624), 28_672),
        ("uma-32x4", (1, 32, 13), 26_624),
        ("uma-32x4-rank2", (2, 32, 13), 53_248),
        ("indoor-32x1", (1, 32, 1_024), 65_536),
    ],
)
def test_the_protocols_shapes(env, shape, source_bits):
    task = commbench.load_task(env)
    assert (task.dataset("test")[0].shape, task.spec.shape, task.spec.source_bits) == (shape, shape, source_bits)


def test_the_port_order_is_sionnas():
    from commbench.phy.coefficients import arrays

    task = commbench.load_task("uma-32x4")
    bs, _ = arrays(task.environment.downlink)
    places = bs.ant_pos.view(*task.spec.ports, 3)
    assert bs.ant_ind_pol1.tolist() == list(range(16))
    assert torch.equal(places[0], places[1])
    assert (places[..., 1].diff(dim=2) == 0).all() and (places[..., 2].diff(dim=1) == 0).all()


@pytest.mark.parametrize(("tilt", "version"), [(0, "19.2"), (7, "19.2"), (0, "16.1")])
def test_version_1_equals_plain_sionnas_128_elements_summed_into_ports(tilt, version):
    from sionna.phy import config
    from sionna.phy.channel import gen_single_sector_topology
    from sionna.phy.channel.tr38901 import AntennaArray, UMa

    panel = AntennaArray(8, 8, "dual", "cross", "38.901", 2e9, 0.8, 0.5, device="cpu")
    handset = AntennaArray(1, 2, "dual", "cross", "omni", 2e9, device="cpu")
    plain = UMa(2e9, "low", handset, panel, "downlink", False, False, spec_version=version, device="cpu")
    with seeded_sionna(3):
        places, site, facing, site_facing, headings, indoor = gen_single_sector_topology(
            12, 1, "uma", isd=200.0, indoor_probability=0.8, min_ut_velocity=1.0, max_ut_velocity=1.0, device="cpu"
        )
        floors = torch.randint(4, 9, (12, 1), generator=config.torch_rng("cpu"))
        places[..., 2] = 1.5 + 3 * (floors * torch.rand(12, 1, generator=config.torch_rng("cpu"))).floor() * indoor
        site_facing[..., 1] = math.radians(tilt)
        plain.set_topology(
            places, site, facing, site_facing, headings * torch.where(indoor, 3, 30)[..., None] / 3.6, indoor
        )
        elements, delays_s = plain(14, 14e3)
    weights = torch.exp(2j * math.pi * 0.8 * torch.arange(4) * math.cos(math.radians(102))) / 2
    ports = (elements.mean(-1)[:, 0, :, 0].unflatten(2, (32, 4)) * weights[:, None]).sum(3)
    settings = {"mechanical_tilt_deg": tilt, "channel_model_version": version}
    link = commbench.load_task("uma-32x4-v1", settings=settings).environment.downlink
    found = draw_paths(link, 12, seed=3)
    assert plain._scenario.los.any() and not indoor.all()
    torch.testing.assert_close(found[0], ports, atol=2e-4, rtol=0)
    assert torch.equal(found[1], delays_s[:, 0, 0])


@pytest.mark.parametrize("env", ["cdl-8x2", "uma-32x4", "uma-temporal-32x4", "csi-schedule", "cdl-image-8x2"])
@pytest.mark.parametrize("value", [16.1, "16.1", "V16.1.0"])
def test_channel_model_version_accepts_common_spellings(env, value):
    assert load_environment(env, {"channel_model_version": value}).channel_model_version == "16.1"


def test_channel_model_version_rejects_unknown_version():
    with pytest.raises(commbench.CommbenchError, match=r"'19\.2' or '16\.1'"):
        load_environment("uma-32x4", {"channel_model_version": 17})


def test_channel_model_versions_have_separate_caches():
    tasks = [commbench.load_task("uma-32x4", settings={"channel_model_version": value}) for value in ("19.2", "16.1")]
    assert not torch.equal(*(task.dataset("test")[0] for task in tasks))
