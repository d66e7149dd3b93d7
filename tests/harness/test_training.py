import os
import signal
import subprocess
import sys

import filelock
import pytest
import sample_codecs
import torch
from conftest import SMALL, full_disk, sample_codec

import commbench
from commbench import CommbenchError
from commbench.core.catalog import load_environment
from commbench.core.recipe import Plan, Recipe
from commbench.core.weights import read_weights
from commbench.harness.training import compilation
from commbench.harness.training.checkpoints import Budget
from commbench.harness.training.muon import Muon
from commbench.harness.training.run import Run

LEARNED = sample_codec("Learned")


def stop_after(monkeypatch, steps, action):
    original = Run._step

    def step(self, optimiser):
        original(self, optimiser)
        if self.state.step == steps:
            action()

    monkeypatch.setattr(Run, "_step", step)


def assert_same_weights(first, second, name="36-bits.safetensors"):
    torch.testing.assert_close(read_weights(first / name)[0], read_weights(second / name)[0], rtol=0, atol=0)


def test_training_improves_the_score_and_records_its_budget_and_options(small_cdl, tmp_path):
    points = []
    for steps in (1, 150):
        out = commbench.train(LEARNED, small_cdl, tmp_path / str(steps), bits=36, steps=steps, options={"hidden": 48})
        points += commbench.evaluate(LEARNED, small_cdl, weights=out).points
    assert points[1].nmse_db < points[0].nmse_db - 1
    assert points[1].options == {"hidden": 48}
    assert (points[1].training.steps, points[1].training.samples, points[1].training.finished) == (150, 9_600, True)


def test_with_no_budget_named_every_official_one_is_trained(small_cdl, tmp_path):
    commbench.train(LEARNED, small_cdl, tmp_path, minutes=1e-4)
    assert [point.bits for point in commbench.evaluate(LEARNED, small_cdl, weights=tmp_path).points] == [
        36,
        144,
        288,
        576,
    ]


def test_the_best_weights_on_validation_data_are_kept_and_test_data_is_never_read(small_cdl, tmp_path, monkeypatch):
    class Worsens(sample_codecs.Zeros):
        def __init__(self, spec, bits):
            super().__init__(spec, bits)
            self.level = torch.nn.Parameter(torch.tensor(5.0))

        def decode(self, payload):
            return super().decode(payload) + self.level

        def loss(self, h):
            return -self.level

    splits, sources = set(), small_cdl.sources
    monkeypatch.setattr(small_cdl, "sources", lambda split, indices: splits.add(split) or sources(split, indices))
    commbench.train(Worsens, small_cdl, tmp_path, bits=36, steps=20)
    assert splits == {"train", "validation"}
    # Two steps at a rate of at most 1e-3 come before the first validation, and twenty in all.
    assert 5 < read_weights(tmp_path / "36-bits.safetensors")[0]["level"] < 5.0021


@pytest.mark.parametrize("codec", [LEARNED, "vqvae"])
def test_ctrl_c_and_resume_give_the_weights_of_an_unbroken_run(small_cdl, tmp_path, monkeypatch, codec):
    commbench.train(codec, small_cdl, tmp_path / "whole", bits=36, steps=6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 4, lambda: signal.raise_signal(signal.SIGINT))
        commbench.train(codec, small_cdl, tmp_path / "broken", bits=36, steps=6)
    commbench.train(codec, small_cdl, tmp_path / "broken", bits=36, resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_a_full_disk_keeps_the_last_checkpoint(small_cdl, tmp_path, monkeypatch):
    commbench.train(LEARNED, small_cdl, tmp_path / "whole", bits=36, steps=20)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*36-bits"):
        stop_after(patch, 12, lambda: patch.setattr(os, "fsync", full_disk))
        commbench.train(LEARNED, small_cdl, tmp_path / "full", bits=36, steps=20)
    assert not read_weights(tmp_path / "full" / "36-bits.safetensors")[1].training.finished
    commbench.train(LEARNED, small_cdl, tmp_path / "full", bits=36, resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "full")


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_killed_run_resumes(small_cdl, tmp_path, stop):
    command = [sys.executable, "-m", "commbench", "train", "--codec", LEARNED, "--env", "cdl-8x2", "--bits", "36"]
    command += [f"--set={key}={value}" for key, value in SMALL.items()]
    with subprocess.Popen([*command, "--steps", "300", "--out", tmp_path / "killed"], stderr=subprocess.PIPE) as run:
        assert any(b"step 90," in line for line in run.stderr)
        getattr(run, stop)()
    assert run.returncode != 0
    commbench.train(LEARNED, small_cdl, tmp_path / "killed", bits=36, resume=True)
    commbench.train(LEARNED, small_cdl, tmp_path / "whole", bits=36, steps=300)
    assert_same_weights(tmp_path / "whole", tmp_path / "killed")


def test_an_earlier_run_is_never_overwritten(small_cdl, tmp_path):
    commbench.train(LEARNED, small_cdl, tmp_path, bits=36, steps=2)
    before = (tmp_path / "36-bits.safetensors").read_bytes()
    with pytest.raises(CommbenchError, match="--resume"):
        commbench.train(LEARNED, small_cdl, tmp_path, bits=36, steps=2)
    with pytest.raises(CommbenchError, match="its seed is 0, not 1"):
        commbench.train(LEARNED, small_cdl, tmp_path, bits=36, seed=1, resume=True)
    with filelock.FileLock(tmp_path / "checkpoints/36-bits.lock"), pytest.raises(CommbenchError, match="Another run"):
        commbench.train(LEARNED, small_cdl, tmp_path, bits=36, resume=True)
    assert (tmp_path / "36-bits.safetensors").read_bytes() == before


def test_a_loss_that_is_not_finite_stops_the_run(small_cdl, tmp_path):
    with pytest.raises(CommbenchError, match="loss is inf at step 1"):
        commbench.train(sample_codec("Diverges"), small_cdl, tmp_path, bits=36, steps=3)
    assert not list(tmp_path.glob("*.safetensors"))


def test_klt_is_fitted_once_for_every_budget(small_cdl, tmp_path):
    commbench.train("klt", small_cdl, tmp_path)
    assert [path.name for path in tmp_path.glob("*.safetensors")] == ["model.safetensors"]
    assert commbench.evaluate("klt", small_cdl, bits=144, weights=tmp_path).points[0].nmse_db < -19
    with pytest.raises(CommbenchError, match="another run"):
        commbench.train("klt", small_cdl, tmp_path, resume=True, options={"components": 9})


def test_damaged_or_foreign_weights_are_refused(small_cdl, tmp_path):
    path = commbench.train(LEARNED, small_cdl, tmp_path, bits=36, steps=1) / "36-bits.safetensors"
    with pytest.raises(CommbenchError, match="weights of Learned, not of VQVAE"):
        commbench.load_codec("vqvae", small_cdl, 36, weights=tmp_path)
    with pytest.raises(CommbenchError, match="does not fit"):
        commbench.load_codec(LEARNED, small_cdl, 36, weights=tmp_path, hidden=5)
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(CommbenchError, match="corrupt"):
        commbench.load_codec(LEARNED, small_cdl, 36, weights=tmp_path)


def test_a_codec_trained_elsewhere_loads_its_own_weights(small_cdl, tmp_path):
    (tmp_path / "level.txt").write_text("0.25")
    assert commbench.load_codec(sample_codec("TrainedElsewhere"), small_cdl, weights=tmp_path).level == 0.25
    with pytest.raises(CommbenchError, match="--weights"):
        commbench.load_codec(sample_codec("TrainedElsewhere"), small_cdl)


@pytest.mark.parametrize("shape", [(32, 48), (48, 32)])
def test_muon_takes_torchs_steps(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for _ in range(2))
    optimisers = Muon([ours], 0.1), torch.optim.Muon([theirs], adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.01
            optimiser.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_a_subclass_trains_on_its_own_loss(small_cdl, tmp_path):
    from commbench_baselines.csinet.model import CsiNet

    class Mine(CsiNet):
        def loss(self, h):
            return super().loss(h) * float("nan")

    with pytest.raises(CommbenchError, match="loss is nan"):
        commbench.train(Mine, small_cdl, tmp_path, bits=36, steps=1)


def test_models_that_had_not_begun_resume_with_the_runs_budget(small_cdl, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2, lambda: signal.raise_signal(signal.SIGINT))
        commbench.train(LEARNED, small_cdl, tmp_path, bits=[36, 144], steps=5)
    commbench.train(LEARNED, small_cdl, tmp_path, bits=[36, 144], resume=True)
    assert [read_weights(path)[1].training.steps for path in tmp_path.glob("*.safetensors")] == [5, 5]


def test_an_instance_that_was_trained_further_does_not_claim_the_shipped_budget(cdl):
    codec = commbench.load_codec("klt", cdl, 36)
    assert commbench.evaluate(codec, cdl, samples=2).points[0].training.env == "cdl-8x2-v0"
    codec.transform.deviations *= 1.1
    assert commbench.evaluate(codec, cdl, samples=2).points[0].training is None


def test_only_long_runs_compile_and_on_a_cpu_only_those_that_ask(monkeypatch):
    monkeypatch.setattr(compilation, "find_spec", lambda name: True)
    gpu, cpu, compiles = torch.device("cuda"), torch.device("cpu"), compilation.compiles
    parts, asks = Plan(compile=("encoder",)), Plan(compile=("encoder",), compile_on_cpu=True)
    for budget in (Budget(5_000), Budget(seconds=600)):
        assert compiles(parts, budget, gpu) and compiles(asks, budget, cpu) and not compiles(parts, budget, cpu)
    for budget in (Budget(20), Budget(seconds=60)):
        assert not compiles(asks, budget, gpu) and not compiles(asks, budget, cpu)
    monkeypatch.setattr(compilation, "find_spec", lambda name: None)
    assert not compiles(parts, Budget(5_000), gpu)


def test_a_recipes_table_is_found_however_its_name_is_spelt():
    recipe = Recipe(envs={"CDL_8x2": {"steps": 7}})
    assert recipe.plan(load_environment("cdl-8x2")).steps == 7
    assert recipe.plan(load_environment("cdl-mixed-8x2")).steps == Plan().steps


def test_a_short_run_spends_its_time_on_training(cdl, tmp_path, capsys):
    commbench.train("csinet", cdl, tmp_path, bits=36, steps=20)
    assert capsys.readouterr().err.count("validation nmse_db") == 1


def with_recipe(monkeypatch, **changes):
    plan = Recipe.plan
    monkeypatch.setattr(Recipe, "plan", lambda *arguments: plan(*arguments).model_copy(update=changes))


@pytest.mark.parametrize("drawn", [None, 200_000])
def test_a_run_resumes_as_it_began_after_its_recipe_has_changed(drawn, tmp_path, monkeypatch):
    task = commbench.load_task("cdl-8x2", settings={"validation_samples": 8})
    with monkeypatch.context() as patch:
        with_recipe(patch, batch_size=8, train_samples=drawn)
        commbench.train(LEARNED, task, tmp_path, bits=36, steps=2)
    with_recipe(monkeypatch, batch_size=32, train_samples=500_000, half_run=True, options={"hidden": 48})
    commbench.train(LEARNED, task, tmp_path, bits=36, steps=4, resume=True)
    whole, half = (read_weights(folder / "36-bits.safetensors")[1] for folder in (tmp_path, tmp_path / "half"))
    assert (whole.training.samples, half.training.samples, whole.options, half.options) == (32, 16, {}, {})
    assert whole.training.data.startswith(f"{drawn or task.size('train'):,} samples")
    assert whole.training.half_run_validation == half.training.validation != whole.training.validation


def test_a_budget_in_minutes_leaves_out_the_half_run(small_cdl, tmp_path, monkeypatch):
    with_recipe(monkeypatch, half_run=True)
    commbench.train(LEARNED, small_cdl, tmp_path, bits=36, minutes=1e-4)
    assert read_weights(tmp_path / "36-bits.safetensors")[1].training.half_run_validation is None
