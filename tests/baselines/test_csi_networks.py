import csv
from pathlib import Path

import pytest
import torch

import commbench
from commbench.harness.loading import Loader
from commbench.nn import AngularDelayWindow, squared_cosine, unpack_floats
from commbench.tasks.csi.prepared import PreparedSamples

FAMILY = ["csinet", "convcsinet", "shufflecsinet", "crnet", "transnet"]


def untrained(name, env, bits, **options):
    return Loader(name, commbench.load_task(env)).untrained(bits, options)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [("csinet", 512, 2_103_116), ("csinet", 64, 267_660), ("crnet", 512, 2_102_838), ("transnet", 512, 2_678_912)],
)
def test_published_parameter_counts(name, values, expected):
    from commbench.harness.model_size import measure_model_size

    assert (
        measure_model_size(untrained(name, "cost2100-indoor", 32 * values, value_bits=32)).parameter_count == expected
    )
    assert measure_model_size(untrained(name, "indoor-32x1", 4 * values)).parameter_count == expected


@pytest.mark.parametrize(("name", "expected"), [("convcsinet", 1_696_896), ("shufflecsinet", 414_720)])
def test_published_encoder_weight_counts(name, expected):
    encoder = untrained(name, "cost2100-indoor", 32 * 128, value_bits=32).encoder
    assert sum(weight.numel() for weight in encoder.parameters() if weight.ndim == 4) == expected


@pytest.mark.parametrize(("bits", "grid", "codes"), [(512, (8, 8), 256), (576, (8, 8), 512), (2_048, (16, 16), 256)])
def test_the_one_antenna_vqvae_has_table_3s_latents(bits, grid, codes):
    codec = untrained("vqvae", "indoor-32x1", bits)
    assert (codec.network.grid, codec.codes, codec.form.channels) == (grid, codes, [1, 1])


ODD = {"bs_rows": 3, "bs_columns": 1, "bs_polarisation": "V", "ue_rows": 3, "subcarriers": 60, "delay_taps": 9}


@pytest.mark.parametrize("name", [*FAMILY, "vqvae", "klt"])
@pytest.mark.parametrize(("env", "settings"), [("cdl-8x2", ODD), ("uma-32x4-rank2", {})])
def test_a_learned_codec_takes_any_shape_and_any_bits_that_arrive(tmp_path, name, env, settings):
    sizes = {"train_samples": 100, "validation_samples": 4, "bit_error_rate": 0.5, "estimation_snr_db": 20}
    task = commbench.load_task(env, settings=settings | sizes)
    commbench.train(name, task, tmp_path, bits=301, steps=1)
    (point,) = commbench.evaluate(name, task, bits=301, weights=tmp_path, samples=4).points
    assert 0 < point.mean_bits <= 301
    assert 0 < point.rho < 0.9


def test_float32_codewords_cost_32_bits_a_value_and_cross_unchanged(cdl):
    codec, h = untrained("csinet", "cdl-8x2", 576, value_bits=32).eval(), cdl.draw(3)
    assert torch.equal(unpack_floats(codec.encode(h)), codec.encoder(codec.window(h)))
    assert codec.values == 18
    assert codec.decode(torch.ones(1, 576, dtype=torch.bool)).isfinite().all()


def test_training_sees_the_codeword_that_the_decoder_gets():
    quantiser, codeword = untrained("csinet", "cdl-8x2", 36).codeword.eval(), torch.linspace(-9, 9, 450).view(50, 9)
    torch.testing.assert_close(quantiser(codeword), quantiser.unpack(quantiser.pack(codeword)))
    assert len(quantiser.unpack(quantiser.pack(codeword)).round(decimals=3).unique()) == 16


def test_the_front_end_ignores_an_eigenvectors_phase_and_loses_nothing():
    task = commbench.load_task("uma-32x4")
    window, vectors = AngularDelayWindow(task.spec), task.sources("validation", torch.arange(20))
    turned = vectors * torch.exp(7j * torch.rand(20, 1, 1, 13, generator=torch.Generator().manual_seed(0)))
    torch.testing.assert_close(window(turned), window(vectors), atol=1e-3, rtol=0)
    torch.testing.assert_close(squared_cosine(vectors, window.inverse(window(vectors)), 2), torch.ones(20, 1, 13))


def test_prepared_samples_are_right_whether_or_not_they_are_kept(small_cdl, monkeypatch):
    codec = untrained("csinet", "cdl-8x2", 36)
    monkeypatch.setattr("commbench.tasks.csi.prepared._MOST_BYTES_ON_CPU", 10 * 2 * 16 * 28 * 4)
    prepared, rows = (
        PreparedSamples(codec, lambda rows: small_cdl.sources("train", rows), 250),
        torch.tensor([3, 200, 9, 3, 10]),
    )
    for _ in range(2):
        torch.testing.assert_close(prepared.take(rows), codec.prepare(small_cdl.sources("train", rows)))


def column(path, name, codec="vqvae"):
    with Path(path).open() as stream:
        return [float(row[name]) for row in csv.DictReader(stream) if row["codec"] == codec]


def test_the_rates_study(cli):
    assert cli("study", "vqvae-rates", "--out", ".", "--samples", 30).status == 0
    assert column("figure-10.csv", "bits") == [2_016, 576, 288, 144, 36]
    assert column("figure-10.csv", "nmse_db") == sorted(column("figure-10.csv", "nmse_db"))
    assert Path("figure-9.png").is_file()


def test_the_codebook_study(cli, monkeypatch):
    monkeypatch.setattr("commbench_studies.vqvae_codebook.CODES", (64, 1_024))
    assert cli("study", "vqvae-codebook", "--out", ".", "--samples", 4, "--steps", 1).status == 0
    assert column("figure-11.csv", "bits") == [384, 640]
    assert Path("figure-12.png").is_file()


def test_the_noise_study(cli):
    assert cli("study", "noisy-csi", "--out", ".", "--samples", 20, "--bits", 144).status == 0
    for codec in ("klt", "vqvae", "csinet"):
        noisiest, *_, clean = column("noisy-csi.csv", "nmse_db", codec)
        assert clean < noisiest
