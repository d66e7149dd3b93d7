"""Files that earlier releases wrote, from `stored/`, still open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import sample_codec

import commbench
from commbench.core.weights import read_weights
from commbench.leaderboard.store import board_records

STORED = Path(__file__).parent.with_name("stored")
RELEASES = pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda p: p.name)


def holds(now, then):
    if isinstance(then, dict):
        return all(holds(now[name], value) for name, value in then.items())
    return all(holds(*pair) for pair in zip(now, then, strict=True)) if isinstance(then, list) else now == then


@RELEASES
def test_a_record_keeps_every_field_and_stands_on_a_board(folder, cli):
    stored, opened = json.loads((folder / "klt.json").read_bytes()), commbench.Record.load(folder / "klt.json")
    assert holds(json.loads(opened.to_json()), stored) and not opened.was_edited()
    (records := Path("leaderboards/records/cdl-8x2-v0")).mkdir(parents=True)
    for suffix in (".json", ".samples.safetensors"):
        shutil.copy(folder / f"klt{suffix}", records / f"mine{suffix}")
    assert cli("leaderboard", "--env", "cdl-8x2").status == 0
    assert ",,mine,unchecked," in Path("leaderboards/cdl-8x2.csv").read_text(encoding="utf-8")
    gap = commbench.paired_difference(opened, board_records("cdl-8x2-v0")["klt"], 144)
    assert gap.value == pytest.approx(0, abs=0.02)
    assert commbench.Record.load(shutil.copy(records / "mine.json", records / "mine.txt")).points[0].per_sample


@RELEASES
def test_weights_score_as_they_did_on_their_environment_file(folder):
    then = commbench.Record.load(folder / "learned.json")
    now = commbench.evaluate(sample_codec("Learned"), folder / "small.toml", bits=36, weights=folder)
    assert (now.env_fingerprint, now.at(36).training) == (then.env_fingerprint, then.at(36).training)
    assert now.at(36).nmse_db == pytest.approx(then.at(36).nmse_db, abs=1e-3)


@RELEASES
def test_a_checkpoint_resumes(folder, tmp_path, capsys):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(folder / "checkpoint.safetensors", tmp_path / "checkpoints/36-bits.safetensors")
    arguments = {"bits": 36, "steps": 30, "resume": True, "options": {"hidden": 8}}
    commbench.train(sample_codec("Learned"), folder / "small.toml", tmp_path, **arguments)
    assert "resuming from step 20" in capsys.readouterr().err
    assert read_weights(tmp_path / "36-bits.safetensors")[1].training.steps == 30


def test_a_submission_of_0_2_is_ranked_again_after_a_rerun(cli):
    (records := Path("leaderboards/records/cdl-8x2-v0")).mkdir(parents=True)
    for suffix in (".json", ".samples.safetensors"):
        shutil.copy(STORED / f"0.2.0/klt{suffix}", records / f"mine{suffix}")
    assert "has not passed the checks" in cli("leaderboard", "--check", "--env", "cdl-8x2", "--codec", "mine").err
    assert cli("leaderboard", "--rerun", "--env", "cdl-8x2", "--codec", "mine").status == 0
    assert ",mine,measured," in Path("leaderboards/cdl-8x2.csv").read_text(encoding="utf-8")


def test_a_run_of_0_2_on_a_users_file_resumes_and_then_knows_its_samples(cli, cdl):
    np.save("own.npy", cdl.sources("validation", torch.arange(20)).numpy())
    Path("run/checkpoints").mkdir(parents=True)
    shutil.copy(STORED / "0.2.0/own/36-bits.safetensors", "run")
    shutil.copy(STORED / "0.2.0/own/checkpoint.safetensors", "run/checkpoints/36-bits.safetensors")
    common = ("--codec", sample_codec("Learned"), "--env", "cdl-8x2")
    assert "kept no fingerprints" in cli("submit", *common, "--weights", "run").err
    result = cli(
        "train", *common, "--bits", 36, "--option", "hidden=8", "--data", "own.npy", "--out", "run", "--resume"
    )
    assert "resuming from step 20" in result.err
    assert cli("submit", *common, "--weights", "run").status == 0


def make_exact_channels():
    """Return the samples of the stored run. They have unit power, so that no processor rounds them differently."""
    return np.array([1, 1j, -1, -1j], np.complex64)[np.random.RandomState(0).randint(4, size=(20, 2, 8, 624))]


def copy_run(source, with_weights=True):
    Path("run/checkpoints").mkdir(parents=True)
    shutil.copy(source / "checkpoint.safetensors", "run/checkpoints/36-bits.safetensors")
    if with_weights:
        shutil.copy(source / "36-bits.safetensors", "run")


def submit_run(cli):
    return cli("submit", "--codec", sample_codec("Learned"), "--env", "cdl-8x2", "--weights", "run")


def test_run_of_0_3_1_on_user_file_resumes(cli):
    np.save("own.npy", make_exact_channels())
    copy_run(STORED / "0.3.1/own")
    task = commbench.load_task("cdl-mixed-8x2", data="own.npy")
    commbench.train(sample_codec("Learned"), task, "run", bits=36, steps=21, resume=True)
    assert read_weights(Path("run/36-bits.safetensors"))[1].training.steps == 21


@pytest.mark.parametrize(
    ("name", "with_weights", "initial_weights", "expected"),
    [
        ("fine-tuned", True, None, "trained on 20 of the test samples"),
        ("fine-tuned", False, None, "were lost when the run was resumed"),
        ("resumed-fine-tune", True, None, "were lost when the run was resumed"),
        ("resumed-fine-tune", True, STORED / "0.3.1/leaked", "trained on 20 of the test samples"),
    ],
)
def test_leaked_fine_tune_of_0_3_1_resumes_and_is_refused(cli, name, with_weights, initial_weights, expected):
    copy_run(STORED / "0.3.1" / name, with_weights)
    arguments = {"bits": 36, "steps": 5, "resume": True, "weights": initial_weights}
    commbench.train(sample_codec("Learned"), STORED / "0.3.1/small.toml", "run", **arguments)
    assert expected in submit_run(cli).err


@pytest.mark.parametrize("name", ["resumed-fine-tune", "resumed-on-own-file"])
def test_weights_of_0_3_1_that_lost_their_sketches_are_refused(cli, name):
    shutil.copytree(STORED / "0.3.1" / name, "run")
    assert "were lost when the run was resumed" in submit_run(cli).err


def test_seeds_of_0_3_1_are_grouped(cli):
    records = [STORED / "0.3.1" / name for name in ("learned.json", "learned-seed-1.json")]
    assert cli("compare", *records, "--no-shipped", "--format", "csv").out.splitlines()[1].count(",Learned,measured,2,")
