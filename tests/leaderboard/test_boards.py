"""The shipped boards are what the shipped codecs score."""

import csv
from pathlib import Path

import numpy as np
import pytest
from conftest import ENTRIES, ON_BOARDS, ROOT, family_of, main_board, require

import commbench
from commbench.core.catalog import load_environment
from commbench.leaderboard.store import board_records


def task_of(env_id):
    if (images := getattr(load_environment(env_id), "images", None)) is not None:
        require(images)
    if family_of(env_id) == "fusion":
        require("mnist")
        require("svhn-10k")
    return commbench.load_task(env_id)


def test_the_csvs_are_what_the_records_generate(cli):
    assert cli("leaderboard").status == 0
    shipped = {path.name: path.read_bytes() for path in (ROOT / "leaderboards").glob("*.csv")}
    assert {path.name: path.read_bytes() for path in Path("leaderboards").glob("*.csv")} == shipped


@pytest.mark.parametrize("env_id", dict(ENTRIES))
def test_the_test_set_has_its_fingerprint(env_id):
    task = task_of(env_id)
    assert task.test_set_fault() is None


@pytest.mark.parametrize("name", ON_BOARDS)
def test_every_codec_passes_check(name, image_task):
    env_id = main_board(name)
    if board_records(env_id)[name].status == "reference":
        with pytest.raises(commbench.CommbenchError, match="reference row"):
            commbench.check(name, env_id)
    elif load_environment(env_id).task == "image":
        assert commbench.check(name, image_task(env_id), snr_db=10) == [10]
    else:
        assert commbench.check(name, env_id, bits=board_records(env_id)[name].points[-1].bits)


@pytest.mark.parametrize("env_id", [env_id for env_id in dict(ENTRIES) if len(load_environment(env_id).points) > 1])
def test_every_curve_rises(env_id):
    curves = [record for record in board_records(env_id).values() if len(record.points) > 1]
    assert curves
    for record in curves:
        scores = [point[record.ranked_by] * record.ranking_metric.sign for point in record.points]
        assert scores == sorted(scores), record.codec
        spends_alike = len({point.scores.get("mean_bits", n) for n, point in enumerate(record.points)}) == 1
        assert scores[-1] > scores[0] or spends_alike or record.status == "reference", record.codec


@pytest.mark.parametrize(("env_id", "name"), [entry for entry in ENTRIES if family_of(entry[0]) == "csi"])
def test_every_csi_row_is_far_above_the_best_constant_output(env_id, name):
    # A channel's phase is uniform, so the best constant is zero, at 0 dB. For eigenvectors it is their top direction.
    record = board_records(env_id)[name]
    if record.ranked_by == "nmse_db":
        assert max(point.nmse_db for point in record.points) < -2.5
    else:
        vectors = commbench.load_task(env_id).dataset("test")[:100].permute(1, 3, 0, 2).flatten(1, 2)
        best_constant = np.linalg.eigvalsh(vectors.mH @ vectors / vectors.shape[1])[:, -1].mean()
        assert min(point.sgcs for point in record.points) > best_constant + 0.3 / len(vectors)


def test_each_point_is_ranked_on_its_own_and_references_are_not():
    with (ROOT / "leaderboards/cdl-8x2.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row["bits"] == "576"]
    measured = [row for row in rows if row["status"] == "measured"]
    assert [int(row["rank"]) for row in measured] == list(range(1, len(measured) + 1))
    assert measured == sorted(measured, key=lambda row: float(row["nmse_db"]))
    assert {row["codec"] for row in rows if not row["rank"]} == {"gaussian-rd", "truncation-floor"}


def test_the_image_targets_hold():
    records = board_records("rayleigh-2x2-v0")
    assert records["adjscc-serial"].at(10).psnr_db >= 30.9
    assert records["hevc-capacity"].at(10).per_sample["psnr_db"][:2_000].mean() == pytest.approx(30.6, abs=0.2)
