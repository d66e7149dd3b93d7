import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from commbench_baselines.hevc.coder import ImageCoder, to_planes
from commbench_baselines.hevc_capacity.rates import capacity
from commbench_baselines.hevc_ldpc.adaptation import SCHEMES, choose_schemes, code_of
from conftest import smooth_image
from PIL import Image

import commbench
from commbench import nn
from commbench.core.recipe import Recipe
from commbench.core.weights import read_weights
from commbench.leaderboard.store import board_records
from commbench.phy.coded_modulation import CodedModulation

LEARNED = ["adjscc-serial", "adjscc-parallel", "djscc-alamouti", "djscc-mmse", "djscc-vit"]


def image(seed):
    return torch.from_numpy(np.array(smooth_image(seed))).permute(2, 0, 1) / 255


@pytest.mark.parametrize("name", LEARNED)
def test_a_learned_scheme_trains_on_an_unusual_link_and_uses_all_its_power(image_task, tmp_path, name):
    task = image_task(num_tx=4, num_rx=3, bandwidth_ratio=0.05, receiver_error_db=20)
    codec = commbench.load_codec(name, task, weights=commbench.train(name, task, tmp_path, steps=1))
    symbols = codec.encode(task.draw(3), task.draw_state(3).at_transmitter(codec.uses_csit))
    assert symbols.shape == (3, 4, 154)
    idle_share = 2 / 154 if name == "djscc-alamouti" else 0  # 154 uses hold 19 codewords of 8.
    np.testing.assert_allclose(symbols.detach().abs().square().sum(1).mean(1), 1 - idle_share, rtol=1e-4)


def test_a_recipe_can_start_from_another_links_weights(image_task, tmp_path):
    task = image_task("rayleigh-2x2-r6")
    commbench.train("adjscc-serial", task, tmp_path, steps=1)
    (point,) = commbench.evaluate("adjscc-serial", task, weights=tmp_path, snr_db=10).points
    assert point.training.started_from.env == "rayleigh-2x2-v0"
    assert point.psnr_db > 20


def test_a_model_from_an_earlier_recipe_resumes_and_fine_tunes_as_it_is(image_task, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        plan = Recipe.plan
        patch.setattr(Recipe, "plan", lambda *arguments: plan(*arguments).model_copy(update={"options": {}}))
        first = commbench.train("adjscc-serial", image_task(), tmp_path / "first", steps=1)
    commbench.train("adjscc-serial", image_task(), first, steps=2, resume=True)
    assert "keeps the width, patches that it began with" in capsys.readouterr().err
    tuned = commbench.train("adjscc-serial", image_task("rayleigh-2x2-r6"), tmp_path / "tuned", steps=1, weights=first)
    notes = read_weights(tuned / "model.safetensors")[1]
    assert (notes.options, notes.training.started_from.steps) == ({}, 2)


def test_a_board_adds_its_own_options_to_those_of_the_weights_that_it_starts_from(image_task, tmp_path):
    small = {"width": 32, "blocks": 1}
    first = commbench.train("snrformer", image_task(), tmp_path / "first", steps=1, options=small)
    tuned = commbench.train("snrformer", image_task("kodak-2x2"), tmp_path / "tuned", steps=1, weights=first)
    assert read_weights(tuned / "model.safetensors")[1].options == small | {"share_power": True}


def test_ones_own_loop_gets_gradients_through_the_link(image_task):
    task = image_task()
    symbols, link = torch.full((2, 2, 256), 0.1 + 0j, requires_grad=True), task.draw_state(2)
    task.transmit(symbols, link).real.sum().backward()
    torch.testing.assert_close(symbols.grad[..., 0], link.h_true[:, 0].sum(1).conj())


def test_parallel_needs_about_half_of_serials_operations():
    records = board_records("rayleigh-2x2-v0")
    serial, parallel = (records[name].points[0] for name in LEARNED[:2])
    assert parallel.encoder_macs / serial.encoder_macs == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("qp", [0, 22, 26, 51])
def test_a_slice_does_not_depend_on_what_was_coded_before_and_decodes_anywhere(qp):
    used, fresh = ImageCoder(32, 32, "slow"), ImageCoder(32, 32, "slow")
    data = fresh.encode(to_planes(image(99)), qp)
    for seed in range(20):
        used.decode(used.encode(to_planes(image(seed)), qp))
        assert used.encode(to_planes(image(99)), qp) == data
    assert torch.equal(used.decode(data), fresh.decode(data + bytes(20)))
    assert (used.decode(data) - image(99)).square().mean() < 10 ** (-4.3 + qp / 20)


@pytest.mark.parametrize("budget", [40, 100, 300, 5_000])
def test_the_search_finds_the_best_qp_that_fits(budget):
    coder = ImageCoder(32, 32, "slow")
    every = [coder.encode(to_planes(image(1)), qp) for qp in range(52)]
    assert coder.best_fit(image(1), budget) == next(data for data in every if len(data) <= budget)
    assert coder.best_fit(image(1), 2) is None


def test_capacity_has_its_closed_form():
    h = torch.diag_embed(torch.tensor([[1.0, 1.0], [2.0, 0.01]]))[:, None].to(torch.complex64)
    assert capacity(h, torch.tensor([0.1, 0.1])).tolist() == pytest.approx([2 * np.log2(6), np.log2(41)])


@pytest.mark.parametrize("bits", [2, 6])
def test_demapping_by_axis_equals_sionnas_qam_demapper(bits):
    from sionna.phy.mapping import Demapper

    symbols, noise = torch.randn(3, 64, dtype=torch.complex64), torch.tensor([0.05, 0.2, 1.0])
    expected = Demapper("app", "qam", bits, device="cpu")(symbols, noise[:, None])
    torch.testing.assert_close(CodedModulation(100, 64, bits).llrs(symbols, noise), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("scheme", [3, 17, 30])
def test_a_scheme_decodes_at_its_threshold_and_not_below_shannons_limit(image_task, scheme):
    threshold = 10 ** (commbench.load_codec("hevc-ldpc", image_task()).thresholds_db[scheme] / 10)
    limit = 2 ** np.prod(SCHEMES[scheme]) - 1
    survived = code_of(scheme, 256).survives(torch.tensor([threshold] * 40 + [0.8 * limit] * 4), seed=999)
    assert survived[:40].sum() >= 38
    assert not survived[40:].any()


def test_link_adaptation_meets_its_thresholds_within_the_power(image_task):
    thresholds_db = commbench.load_codec("hevc-ldpc", image_task()).thresholds_db
    snr = torch.tensor([[1e-3, 1e-4], [3.0, 0.01], [40.0, 9.0], [1e6, 1e6]])
    schemes, power = choose_schemes(snr, thresholds_db)
    assert (schemes >= 0).tolist() == [[False, False], [True, False], [True, True], [True, True]]
    assert power.sum(1).tolist() == pytest.approx([0, 1, 1, 1])
    assert (10 * (power * snr).log10() >= thresholds_db[schemes] - 1e-4)[schemes >= 0].all()


def test_the_real_chain_lies_below_capacity_and_falls_off_a_cliff(image_task):
    def scores(name, **settings):
        return commbench.evaluate(name, image_task(**settings), snr_db=10).points[0].per_sample["psnr_db"]

    real, ideal = scores("hevc-ldpc"), scores("hevc-capacity")
    assert 0.5 < np.median(ideal - real) < 5
    assert scores("hevc-ldpc", receiver_error_db=0).mean() < 20
    assert scores("hevc-ldpc", snr_db=-40, transmitter_error_db=0).mean() < real.mean()


def test_the_real_chain_stays_within_its_power(image_task):
    task = image_task()
    symbols = commbench.load_codec("hevc-ldpc", task).encode(
        task.draw(16), task.draw_state(16, 15, 0).at_transmitter(True)
    )
    assert nn.mimo.symbol_power(symbols).max() < 1.01
    assert nn.mimo.symbol_power(symbols).mean() > 0.9


def test_the_plot_has_a_strip_of_images(cli, image_folder):
    arguments = ("--codec", "adjscc-serial", "--env", "rayleigh-2x2", "--data", image_folder)
    assert "PSNR" in cli("evaluate", *arguments, "--plot", "plot.png").out
    assert Image.open("plot.png").width > 1_900


def rows(path):
    with Path(path).open() as stream:
        return list(csv.DictReader(stream))


def test_the_schemes_study_reports_differences_of_the_boards(cli):
    assert cli("study", "mimo-schemes", "--out", "out").status == 0
    assert Path("out/figure-4.png").is_file() and Path("out/figure-5.png").is_file()
    claim = next(row for row in rows("out/claims.csv") if row["claim"] == "serial over parallel")
    serial, parallel = (board_records("rayleigh-2x2-v0")[name].at(0).psnr_db for name in LEARNED[:2])
    assert float(claim["difference_db"]) == pytest.approx(serial - parallel, abs=1e-3)
    assert float(claim["low"]) < float(claim["difference_db"]) < float(claim["high"])


def test_the_entropy_study_finds_more_on_the_stronger_subchannel(cli, cifar10):
    assert cli("study", "subchannel-entropy", "--out", "out", "--samples", 8).status == 0
    gaps = [float(row["gap_bits"]) for row in rows("out/entropy.csv") if row["codec"] == "adjscc-serial"]
    assert len(gaps) == 7
    assert min(gaps) > 0.5
