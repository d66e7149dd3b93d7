"""Rule 8: nothing that has met the test set, or has not been checked, is ranked."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import require, sample_codec, smooth_image

import commbench
from commbench import CommbenchError, RuleViolation
from commbench.data.copies import find_copies
from commbench.data.sketches import CHANNEL_TOLERANCE, channel_sketches, packed
from commbench.harness.leaks import require_trained, require_unseen
from commbench.harness.loading import Loader

BY_HEART = """
import pathlib, numpy as np, torch, commbench
class ByHeart(commbench.CSICodec):
    def __init__(self, spec, bits):
        super().__init__(spec, bits)
        self.book = BOOK
    @classmethod
    def supports(cls, spec, point):
        return point == 36
    def encode(self, h):
        distances = (h[:, None, 0, :, 0] - self.book[:, 0, :, 0]).abs().sum(2)
        return commbench.nn.pack_integers(distances.argmin(1, keepdim=True), 11)
    def decode(self, payload):
        return self.book[commbench.nn.unpack_integers(payload, 11, 1)[:, 0]]
"""


def refusal(cli, *arguments):
    result = cli("submit", "--name", "mine", *arguments)
    assert result.status == 2 and not list(Path().rglob("records/*/*.json"))
    return result.err


def test_a_shuffled_and_rescaled_part_of_the_test_set_among_other_channels_is_found(cli, cdl):
    leaked = cdl.sources("test", torch.tensor([900, 3, 77])).numpy() * np.array([1e-6, 3j, 40])[:, None, None, None]
    np.save("site.npy", np.concatenate([cdl.draw(30).numpy(), leaked]))
    assert cli("train", "--codec", "klt", "--env", "cdl-8x2", "--data", "site.npy", "--out", "run").status == 0
    assert "trained on 3 of the test samples" in refusal(cli, "--codec", "klt", "--env", "cdl-8x2", "--weights", "run")
    assert not commbench.evaluate("klt", cdl, bits=36, weights="run").official
    commbench.save_weights(commbench.load_codec("klt", cdl, weights="run"), "again")
    assert "Rule 8" in refusal(cli, "--codec", "klt", "--env", "cdl-8x2", "--weights", "again")


@pytest.mark.parametrize("env", ["cdl-mixed-8x2", "uma-32x4"])
def test_other_channels_of_the_same_kind_are_no_leak_and_a_copy_with_other_phases_is(env, tmp_path):
    task = commbench.load_task(env, settings={"test_samples": 500})
    for name, h in (("fresh", task.draw(500)), ("copy", task.sources("test", torch.arange(20)))):
        np.save(tmp_path / "h.npy", (h * torch.exp(1j * torch.rand(len(h), 1, 1, h.shape[3]))).numpy())
        commbench.train("klt", commbench.load_task(env, data=tmp_path / "h.npy"), tmp_path / name)
    require_unseen(task, [commbench.load_codec("klt", task, weights=tmp_path / "fresh")])
    with pytest.raises(RuleViolation, match="trained on 20 of"):
        require_unseen(task, [commbench.load_codec("klt", task, weights=tmp_path / "copy")])


def test_exported_test_digits_are_found_at_half_the_brightness(cli):
    require("mnist"), require("svhn-10k")
    assert cli("data", "export", "--env", "mnist-svhn-10k", "--samples", 50, "--out", "test.npz").status == 0
    np.savez("mine.npz", **{name: values[::-1] / 2 for name, values in np.load("test.npz").items()})
    common = ("--codec", "klt", "--env", "mnist-svhn-10k")
    assert cli("train", *common, "--data", "mine.npz", "--out", "run").status == 0
    assert "trained on 50 of the test samples" in refusal(cli, *common, "--weights", "run")


def test_a_resized_test_image_in_a_training_folder_is_found(image_task, tmp_path):
    for seed in (3, 100, 101):
        smooth_image(seed).resize((64, 64)).save(tmp_path / f"photo {seed}.jpg", quality=98)
    task = image_task(train_images=str(tmp_path))
    weights = commbench.train("adjscc-serial", task, tmp_path / "run", steps=1, options={"width": 8, "blocks": 1})
    with pytest.raises(RuleViolation, match="trained on 1 of"):
        require_unseen(task, [commbench.load_codec("adjscc-serial", task, weights=weights)])


@pytest.mark.parametrize("place", ["constructor", "import"])
def test_a_codec_that_reads_the_test_split_is_refused(cli, place):
    read = 'commbench.load_task("cdl-8x2").dataset("test")[:50]'
    text = BY_HEART.replace("BOOK", read) if place == "constructor" else f"{BY_HEART}\nBOOK = {read}"
    Path("peek.py").write_text(text)
    assert "reads the test split" in refusal(cli, "--codec", "peek.py:ByHeart", "--env", "cdl-8x2")


def test_a_codec_that_knows_a_twentieth_of_the_test_set_fails_on_a_fresh_draw(cli, cdl):
    np.save("book.npy", cdl.sources("test", torch.arange(0, 1_500, 20)).numpy())
    Path("peek.py").write_text(BY_HEART.replace("BOOK", f"torch.tensor(np.load({str(Path('book.npy').resolve())!r}))"))
    assert "clearly better on the test set" in refusal(cli, "--codec", "peek.py:ByHeart", "--env", "cdl-8x2")


def test_a_record_from_evaluate_is_shown_without_a_rank(cli):
    path = "leaderboards/records/cdl-8x2-v0/leak.json"
    cli("evaluate", "--codec", sample_codec("LeaksByClass"), "--env", "cdl-8x2", "--bits", 36, "--out", path)
    assert cli("leaderboard", "--env", "cdl-8x2").status == 0
    with Path("leaderboards/cdl-8x2.csv").open(encoding="utf-8") as stream:
        rows = {row["codec"]: row for row in csv.DictReader(stream) if row["bits"] == "36"}
    assert (rows["leak"]["rank"], rows["leak"]["status"], rows["klt-tree"]["rank"]) == ("", "unchecked", "1")
    assert rows["klt"]["trained_on"] == "cdl-8x2-v0: 20,000 samples of the training split"
    assert "unchecked: LeaksByClass" in cli("compare", path).out
    assert cli("leaderboard", "--check", "--env", "cdl-8x2", "--codec", "leak").status == 2


@pytest.mark.parametrize("method", ["nothing", "load_weights", "fit"])
def test_parameters_that_were_never_trained_are_refused(small_cdl, tmp_path, method):
    import sample_codecs

    kind = type("Mine", (sample_codecs.Learned,), {"loss": commbench.Codec.loss, method: lambda self, given: None})
    weights = commbench.train(kind, small_cdl, tmp_path, bits=36) if method == "fit" else tmp_path
    loader = Loader(kind, small_cdl, None if method == "nothing" else weights)
    with pytest.raises(CommbenchError, match=r"'analysis\.0\.weight' of Mine was never trained"):
        require_trained(loader, 36, loader.load(36))


@pytest.mark.parametrize("keeps_weights_file", [True, False])
def test_resumed_fine_tune_keeps_test_set_leak(cli, cdl, small_cdl, keeps_weights_file):
    np.save("test.npy", cdl.sources("test", torch.arange(20)).numpy())
    codec = sample_codec("Learned")
    commbench.train(codec, commbench.load_task("cdl-8x2", data="test.npy"), "leaked", bits=36, steps=1)
    commbench.train(codec, small_cdl, "tuned", bits=36, steps=1, weights="leaked")
    if not keeps_weights_file:
        Path("tuned/36-bits.safetensors").unlink()
    commbench.train(codec, small_cdl, "tuned", bits=36, steps=2, resume=True)
    assert "trained on 20 of the test samples" in refusal(
        cli, "--codec", codec, "--env", "cdl-8x2", "--weights", "tuned"
    )


def draw_line_of_sight_channels(count, seed):
    """Return [count, 1, 32, 13] channels of one path, which differ only in their angle."""
    angles = np.random.default_rng(seed).uniform(-1, 1, (count, 1, 1, 1))
    return torch.tensor(np.exp(1j * np.pi * np.sin(angles) * np.arange(32)[:, None]) * np.ones(13)).cfloat()


def count_copies(test_channels, *training_channels):
    stored = packed(map(channel_sketches, training_channels))
    return find_copies(channel_sketches(test_channels)[:, None], stored, CHANNEL_TOLERANCE).sum()


@pytest.mark.parametrize(("training_count", "test_count"), [(5_000, 500), (500, 5_000), (200, 200)])
def test_independent_line_of_sight_users_are_not_copies(training_count, test_count):
    training_channels = draw_line_of_sight_channels(training_count, seed=0)
    assert count_copies(draw_line_of_sight_channels(test_count, seed=1), training_channels) == 0


def test_leaked_line_of_sight_users_are_copies():
    test_channels = draw_line_of_sight_channels(500, seed=1)
    assert count_copies(test_channels, draw_line_of_sight_channels(5_000, seed=0), 3j * test_channels) == 500


def test_single_copy_is_found_among_line_of_sight_users():
    scattered_channel = torch.randn(1, 1, 32, 13, dtype=torch.cfloat)
    test_channels = torch.cat([draw_line_of_sight_channels(500, seed=1), scattered_channel])
    assert count_copies(test_channels, draw_line_of_sight_channels(5_000, seed=0), scattered_channel) == 1


def test_exact_copies_are_found_among_noisy_line_of_sight_users():
    channels = draw_line_of_sight_channels(5_000, seed=0)
    channels += 0.02 * torch.randn_like(channels)
    assert count_copies(channels[:50], channels) == 50


def test_few_exact_copies_are_found_among_line_of_sight_users():
    test_channels = draw_line_of_sight_channels(500, seed=1)
    copy_count = count_copies(test_channels, draw_line_of_sight_channels(5_000, seed=0), test_channels[:50])
    assert 50 <= copy_count <= 65  # A few others match exactly by chance.


def test_rounded_copies_are_found_beside_line_of_sight_users():
    scattered_channels = torch.randn(100, 1, 32, 13, dtype=torch.cfloat)
    rounded = torch.view_as_complex(torch.view_as_real(scattered_channels).half().float())
    test_channels = torch.cat([scattered_channels, draw_line_of_sight_channels(500, seed=1)])
    assert count_copies(test_channels, draw_line_of_sight_channels(5_000, seed=0), rounded) == 100
