"""`compare` averages only runs that differ in their seed, and its intervals cover the seeds."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import SAMPLE_CODECS, make_training
from scipy import stats

import commbench
from commbench.leaderboard.store import board_records

CODEC = "mine.py:Learned"
WRAPPED = """
import torch, commbench
class Wrapped(commbench.CSICodec):
    def __init__(self, spec, bits):
        super().__init__(spec, bits)
        self.level = torch.nn.Parameter(torch.zeros(()))
    def load_weights(self, directory):
        self.level.data.fill_(float((directory / "level.txt").read_text()))
    def encode(self, h):
        return torch.zeros(len(h), 1, dtype=torch.bool)
    def decode(self, payload):
        return self.level * torch.ones(len(payload), *self.spec.shape, dtype=torch.cfloat)
"""


@pytest.fixture
def compare(cli):
    """Return a function that compares the records in `runs`, and returns the rows by their labels."""
    shutil.copy(SAMPLE_CODECS, "mine.py")

    def run(*arguments):
        result = cli("compare", "runs", "--no-shipped", "--format", "csv", *arguments)
        assert result.status == 0, result.err
        return {row["codec"]: row for row in csv.DictReader(io.StringIO(result.out))}

    return run


def train_model(task, name, steps=2, **arguments):
    commbench.train(CODEC, task, name, bits=36, steps=steps, **arguments)


def save_record(task, name, codec=CODEC):
    commbench.evaluate(codec, task, bits=36, weights=name).save(f"runs/{name}.json")


def edit_source():
    Path("mine.py").write_text(Path("mine.py").read_text().replace("Dropout(0.1)", "Dropout(0.5)"))


@pytest.fixture
def wrapped_records(compare, small_cdl):
    Path("wrapped.py").write_text(WRAPPED)
    for name, level in (("good", "0.5"), ("bad", "3")):
        Path(name).mkdir()
        Path(name, "level.txt").write_text(level)
        save_record(small_cdl, name, "wrapped.py:Wrapped")


def test_checkpoints_of_wrapped_model_get_separate_rows(compare, wrapped_records):
    assert set(compare()) == {"Wrapped (bad)", "Wrapped (good)"}


def test_record_of_other_point_joins_its_own_checkpoint(compare, cli, wrapped_records, small_cdl):
    commbench.evaluate("wrapped.py:Wrapped", small_cdl, bits=144, weights="good").save("runs/extra.json")
    rows = list(csv.DictReader(io.StringIO(cli("compare", "runs", "--format", "csv").out)))
    assert [row["bits"] for row in rows if row["codec"] == "Wrapped (bad)"] == ["36"]
    assert len({row["codec"] for row in rows}) == 2


def test_models_of_different_budgets_form_one_curve(compare, small_cdl):
    for bits in (36, 144):
        commbench.train(CODEC, small_cdl, "run", bits=bits, steps=bits // 36)
        commbench.evaluate(CODEC, small_cdl, bits=bits, weights="run").save(f"runs/{bits}.json")
    assert set(compare()) == {"Learned"}


def test_as_seeds_averages_external_checkpoints(compare, wrapped_records):
    assert compare("--as-seeds", "Wrapped")["Wrapped"]["seeds"] == "2"


@pytest.mark.parametrize(
    ("second_base", "row_count"), [({}, 1), ({"seed": 1}, 1), ({"steps": 5}, 2), ({"options": {"hidden": 4}}, 2)]
)
def test_fine_tunes_are_seeds_only_if_their_bases_are(compare, small_cdl, second_base, row_count):
    for seed, base_arguments in enumerate(({}, second_base)):
        train_model(small_cdl, f"base{seed}", **base_arguments)
        train_model(small_cdl, f"tuned{seed}", seed=seed, weights=f"base{seed}", options={"hidden": 32})
        save_record(small_cdl, f"tuned{seed}")
    assert len(compare()) == row_count


def test_fine_tunes_of_different_external_weights_get_separate_rows(compare, small_cdl):
    for seed in range(2):
        train_model(small_cdl, f"base{seed}", steps=1 + seed)
        commbench.save_weights(commbench.load_codec(CODEC, small_cdl, 36, weights=f"base{seed}"), f"saved{seed}")
        train_model(small_cdl, f"tuned{seed}", seed=seed, weights=f"saved{seed}")
        save_record(small_cdl, f"tuned{seed}")
    assert len(compare()) == 2


def test_runs_trained_by_different_code_get_separate_rows(compare, small_cdl):
    train_model(small_cdl, "first")
    edit_source()
    train_model(small_cdl, "second", seed=1)
    save_record(small_cdl, "first")
    save_record(small_cdl, "second")
    assert len(compare()) == 2


def test_runs_scored_by_different_code_get_separate_rows(compare, small_cdl):
    train_model(small_cdl, "first")
    train_model(small_cdl, "second", seed=1)
    save_record(small_cdl, "first")
    edit_source()
    save_record(small_cdl, "second")
    assert len(compare()) == 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"options": {"hidden": 4}}, {"Learned", "Learned (hidden=4)"}),
        ({"steps": 3}, {"Learned (steps=2)", "Learned (steps=3)"}),
    ],
)
def test_rows_are_labelled_by_what_differs(compare, small_cdl, arguments, expected):
    train_model(small_cdl, "first")
    train_model(small_cdl, "second", **arguments)
    save_record(small_cdl, "first")
    save_record(small_cdl, "second")
    assert set(compare()) == expected


def save_seeds(name, offsets_db):
    """Save a record for each offset, whose errors are those of `klt` raised by that many decibels."""
    for seed, offset_db in enumerate(offsets_db):
        record = board_records("cdl-8x2-v0")["klt"]
        point = record.at(144)
        point.per_sample["nmse"] = point.per_sample["nmse"] * 10 ** (offset_db / 10)
        point.nmse_db += offset_db
        point.training = make_training(seed)
        point.weights_fingerprint = f"{name}-{seed}"
        record.model_copy(update={"codec": name, "points": [point]}).save(f"runs/{name}-{seed}.json")


def get_difference_interval(row):
    return float(row["difference_low"]), float(row["difference_high"])


@pytest.mark.parametrize("offsets_db", [(1, 2), (1, 2, 3), (0.1, 0.5, 0.2, 0.9, 0.4)])
def test_interval_against_single_run_equals_t_interval(compare, offsets_db):
    save_seeds("a", [0])
    save_seeds("b", offsets_db)
    expected = stats.ttest_1samp(offsets_db, 0).confidence_interval()
    assert get_difference_interval(compare()["b"]) == pytest.approx(tuple(expected), abs=0.03 * np.ptp(expected))


def test_interval_between_two_groups_is_at_least_welch_interval(compare):
    first, second = (0.0, 0.2, 0.4), (0.1, 0.3, 0.7)
    save_seeds("a", first)
    save_seeds("b", second)
    welch_width = np.ptp(stats.ttest_ind(second, first, equal_var=False).confidence_interval())
    assert welch_width <= np.ptp(get_difference_interval(compare()["b"])) <= 2 * welch_width


def test_gain_over_negative_baseline_is_positive_for_better_row(compare):
    for name, reward in (("a", -2.0), ("b", -1.0)):
        record = board_records("csi-schedule-v0")["periodic"]
        record.points[0].per_sample["reward"] = np.full(record.samples, reward)
        record.points[0].reward = reward
        record.model_copy(update={"codec": name}).save(f"runs/{name}.json")
    row = compare("--gain")["b"]
    assert [float(row[f"reward_gain{suffix}"]) for suffix in ("", "_low", "_high")] == [50, 50, 50]
