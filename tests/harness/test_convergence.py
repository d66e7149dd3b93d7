"""The `converged` column, and the training budget that a board shows."""

import shutil

import pytest
from conftest import SAMPLE_CODECS, SMALL

import commbench
from commbench.core.weights import read_weights
from commbench.leaderboard.store import board_records

GRADIENT_RUN = {"steps": 5_000, "samples": 320_000, "settings": {"batch_size": 64}, "initial_validation": 0.5}
FIT = {"steps": 0, "samples": 20_000, "settings": {}}


@pytest.mark.parametrize(
    ("training", "score", "half_score", "expected"),
    [
        (GRADIENT_RUN, -15.0, -14.9, "yes"),
        (GRADIENT_RUN, -15.0, -14.7, "no"),
        (GRADIENT_RUN, -15.0, None, "not shown"),
        (GRADIENT_RUN | {"steps": 2}, 0.1, 0.2, "not shown"),
        (GRADIENT_RUN, 0.4, 0.45, "not shown"),
        (GRADIENT_RUN, 3.0, 3.1, "not shown"),
        (FIT, -15.0, -15.1, "yes"),
        (FIT, -15.7, -17.4, "no"),
        (FIT | {"samples": 2}, -0.1, -0.05, "not shown"),
    ],
)
def test_converged_column(training, score, half_score, expected):
    record = board_records("cdl-8x2-v0")["klt"]
    point = record.points[0]
    point.training = point.training.model_copy(
        update=training | {"validation": score, "half_run_validation": half_score}
    )
    assert record.to_frame().converged[0] == expected


def test_half_run_records_score_of_initial_weights(tmp_path, small_cdl):
    shutil.copy(SAMPLE_CODECS, tmp_path / "mine.py")
    (tmp_path / "recipe.toml").write_text("[training]\nhalf_run = true\nlearning_rate = 1e-9")
    weights = commbench.train(f"{tmp_path}/mine.py:Learned", small_cdl, tmp_path / "run", bits=36, steps=2)
    training = read_weights(weights / "36-bits.safetensors")[1].training
    assert training.initial_validation == pytest.approx(training.validation, abs=1e-3)


class PlaysThreeTimes(commbench.SchedulePolicy):
    def act(self, observations):
        return observations[:, 0].long() * 0

    def fit(self, task):
        for _ in range(3):
            task.play(self, task.dataset("train")[:4], self.bits)


def test_policy_training_counts_steps_and_episodes(tmp_path):
    task = commbench.load_task("csi-schedule", settings=dict.fromkeys(SMALL, 4) | {"slots": 5})
    weights = commbench.train(PlaysThreeTimes, task, tmp_path)
    row = commbench.evaluate(PlaysThreeTimes, task, weights=weights).rows()[0]
    assert (row["training_steps"], row["training_samples"]) == (3 * 4 * 5, 3 * 4)


def test_ppo_row_shows_its_three_million_steps():
    row = commbench.load_board("csi-schedule").set_index("codec").loc["ppo"]
    assert row.training_steps == pytest.approx(3_000_000, rel=0.01)
