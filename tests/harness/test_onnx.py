"""Models exported from torch score as they did there."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import commbench
from commbench.nn import pack_integers, unpack_integers
from commbench.nn.mimo import lmmse, normalise_power

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
SHAPE = (1, 32, 13, 2)


class Signs(nn.Module):
    def forward(self, values):
        return values > 0


class Floats(nn.Module):
    def forward(self, bits):
        return bits.float()


def networks(width=28):
    encoder = nn.Sequential(nn.Flatten(1, 2), nn.Conv2d(32, 4, 1), nn.Flatten(), nn.Linear(104, width), nn.Sigmoid())
    middle = nn.Linear(width, 104), nn.Unflatten(1, (4, 13, 2)), nn.ConvTranspose2d(4, 32, 1)
    return encoder.eval(), nn.Sequential(*middle).eval()


def export(folder, end, model, example, dynamic=True):
    Path(folder).mkdir(exist_ok=True)
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}} if dynamic else {}
    torch.onnx.export(model, (example,), f"{folder}/{end}.onnx", dynamo=not dynamic, verbose=False, **axes)


class TorchCSICodec(commbench.CSICodec):
    """The same two models in torch, with 28 values of 4 bits over 0..1."""

    def __init__(self, spec, bits, encoder, decoder):
        super().__init__(spec, bits)
        self.encoder = encoder
        self.decoder = decoder

    def encode(self, h):
        return pack_integers((16 * self.encoder(torch.view_as_real(h))).long(), 4)

    def decode(self, payload):
        output = self.decoder((unpack_integers(payload, 4, 28) + 0.5) / 16)
        return torch.view_as_complex(output.reshape(-1, *SHAPE))


class TorchImageCodec(commbench.ImageCodec):
    """The same two models in torch, with a stream on each of two antennas."""

    def __init__(self, spec, encoder, decoder):
        super().__init__(spec)
        self.encoder = encoder
        self.decoder = decoder

    def encode(self, images, state):
        return normalise_power(torch.view_as_complex(self.encoder(images.movedim(1, 3)).reshape(-1, 2, 256, 2)))

    def decode(self, received, state):
        streams, _ = lmmse(state.h / 2**0.5, received, state.noise_power)
        return self.decoder(torch.view_as_real(streams).flatten(1)).movedim(3, 1)


@pytest.mark.parametrize("dynamic", [True, False], ids=["any batch", "batches of three"])
def test_scores_and_costs_equal_torchs(tmp_path, dynamic):
    task, (encoder, decoder) = commbench.load_task("uma-32x4"), networks()
    export(tmp_path / "a", "encoder", encoder, torch.zeros(3, *SHAPE), dynamic)
    export(tmp_path / "b", "decoder", decoder, torch.zeros(3, 28), dynamic)
    options = {"value_bits": 4, "decoder": str(tmp_path / "b")}
    ours = commbench.evaluate("onnx", task, bits=114, samples=20, weights=tmp_path / "a", options=options).at(114)
    theirs = commbench.evaluate(TorchCSICodec(task.spec, 114, encoder, decoder), task, samples=20).at(114)
    np.testing.assert_allclose(ours.per_sample["sgcs"], theirs.per_sample["sgcs"], atol=1e-5)
    assert (ours.mean_bits, ours.parameters, ours.macs_omit) == (112, theirs.parameters, [])
    assert ours.model_bytes == theirs.model_bytes == 4 * ours.parameters
    assert ours.encoder_macs == ours.decoder_macs == theirs.encoder_macs == 26 * 32 * 4 + 104 * 28


def test_a_codeword_of_bits_is_the_payload_and_the_rules_hold(cli):
    encoder, decoder = networks(57)
    export("m", "encoder", nn.Sequential(encoder[:-1], Signs()), torch.zeros(2, *SHAPE))
    common = ("--codec", "onnx", "--env", "uma-32x4", "--weights", "m")
    assert "There is no m/decoder.onnx" in cli("evaluate", *common).err
    export("m", "decoder", nn.Sequential(Floats(), decoder), torch.zeros(2, 57, dtype=torch.bool))
    assert cli("check", *common, "--bits", 57).status == 0
    assert "57 bits, over the budget of 56" in cli("evaluate", *common, "--bits", 56).err
    assert "takes samples of shape (1, 32, 13, 2)" in cli("evaluate", *common, "--set", "subbands=26").err


def test_an_image_model_scores_as_in_torch(tmp_path, image_task):
    task, encoder = image_task(), nn.Sequential(nn.Flatten(), nn.Linear(3_072, 1_024)).eval()
    decoder = nn.Sequential(nn.Linear(1_024, 3_072), nn.Sigmoid(), nn.Unflatten(1, (32, 32, 3))).eval()
    export(tmp_path, "encoder", encoder, torch.zeros(2, 32, 32, 3))
    export(tmp_path, "decoder", decoder, torch.zeros(2, 1_024))
    plain = TorchImageCodec(task.spec, encoder, decoder)
    ours, theirs = (
        commbench.evaluate("onnx", task, snr_db=10, weights=tmp_path),
        commbench.evaluate(plain, task, snr_db=10),
    )
    assert ours.at(10).psnr_db == pytest.approx(theirs.at(10).psnr_db, abs=1e-3)


def test_exported_pairs_are_from_the_training_split_and_decode(cli):
    assert cli("data", "export", "--env", "uma-32x4", "--codec", "etype2", "--samples", 9, "--out", "p.npz").status == 0
    pairs, task = np.load("p.npz"), commbench.load_task("uma-32x4")
    assert np.array_equal(pairs["h"], task.dataset("train")[:9].numpy())
    decoded = commbench.load_codec("etype2", task).decode(torch.from_numpy(pairs["payload"]))
    assert commbench.nn.squared_cosine(torch.from_numpy(pairs["h"]), decoded, 2).mean() > 0.85
