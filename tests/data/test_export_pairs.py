"""`data export --codec` writes an encoder's inputs with its outputs."""

import numpy as np
import pytest
import torch

import commbench
from commbench.harness.export import export_split


class SignCodec(commbench.CSICodec):
    """Sends the signs of the first real parts, which a test can compute without it."""

    def encode(self, h):
        return h.real.flatten(1)[:, : self.bits] > 0


class RandomCodec(commbench.CSICodec):
    def encode(self, h):
        return torch.rand(len(h), self.bits) < 0.5


def export_pairs(directory, env, settings, codec_class=SignCodec):
    task = commbench.load_task(env, settings=settings)
    export_split(task, "test", 20, directory / "pairs.npz", codec_class(task.spec_for(codec_class), 100))
    with np.load(directory / "pairs.npz") as archive:
        return dict(archive)


def test_ideal_link_exports_only_samples_and_payloads(tmp_path):
    assert sorted(export_pairs(tmp_path, "cdl-8x2", {})) == ["h", "payload"]


@pytest.mark.parametrize("settings", [{"estimation_snr_db": 0}, {"bit_error_rate": 0.2}])
def test_payload_encodes_exported_sample(tmp_path, settings):
    pairs = export_pairs(tmp_path, "cdl-8x2", settings)
    np.testing.assert_array_equal(pairs["payload"], pairs["h"].real.reshape(20, -1)[:, :100] > 0)


def test_clean_samples_accompany_noisy_inputs(tmp_path, cdl):
    pairs = export_pairs(tmp_path, "cdl-8x2", {"estimation_snr_db": 10})
    np.testing.assert_array_equal(pairs["h_clean"], cdl.dataset("test")[:20])
    noise_ratio = np.mean(abs(pairs["h"] - pairs["h_clean"]) ** 2) / np.mean(abs(pairs["h_clean"]) ** 2)
    assert noise_ratio == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("codec_class", [SignCodec, RandomCodec])
def test_received_payload_differs_by_bit_error_rate(tmp_path, codec_class):
    pairs = export_pairs(tmp_path, "cdl-8x2", {"bit_error_rate": 0.2}, codec_class)
    assert np.mean(pairs["payload"] != pairs["payload_received"]) == pytest.approx(0.2, abs=0.03)


def test_lost_reports_are_zero_only_in_received_payload(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(20, 2, 32, 13, 2))
    np.save(tmp_path / "vectors.npy", vectors)
    settings = {"reports": 2, "report_loss": 1}
    task = commbench.load_task("uma-temporal-32x4", settings=settings, data=tmp_path / "vectors.npy")
    export_split(task, "test", None, tmp_path / "pairs.npz", SignCodec(task.spec_for(SignCodec), 100))
    with np.load(tmp_path / "pairs.npz") as pairs:
        np.testing.assert_array_equal(pairs["payload"], vectors[..., 0].reshape(20, 2, -1)[..., :100] > 0)
        assert not pairs["payload_received"].any()


def test_transfer_option_allows_weights_of_other_environment(cli):
    np.save("train.npy", np.random.default_rng(0).normal(size=(40, 1, 32, 13, 2)))
    commbench.train("klt", commbench.load_task("uma-32x4-v0", data="train.npy"), "weights")
    command = ["data", "export", "--env", "uma-32x4", "--codec", "klt", "--weights", "weights", "--bits", 114]
    command += ["--split", "test", "--samples", 2, "--out", "pairs.npz"]
    assert "add --transfer" in cli(*command).err
    assert cli(*command, "--transfer").status == 0
    with np.load("pairs.npz") as pairs:
        assert pairs["payload"].shape == (2, 114)
