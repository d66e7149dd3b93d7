"""A sweep never resumes on a stale score, loses no case, and replaces no file of the user's."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from conftest import ROOT

import commbench
from commbench.leaderboard import jobs, runners
from commbench.leaderboard.sweep_records import Scenario, compute_scenario_hash

COMMON = ("--bits", 144, "--samples", 4, "--out", "out")
SCALED = """
import os, pathlib, commbench
from project import network

class Scaled(commbench.CSICodec):
    def __init__(self, spec, bits, table):
        super().__init__(spec, bits)
        if spec.shape[2] == 312:
            os._exit(7)
        self.inner = commbench.load_codec("klt", "cdl-8x2", bits)
        self.gain = float(pathlib.Path(network.__file__).read_text().split("=")[1])
        self.gain *= float(pathlib.Path(table).read_text())
    def load_weights(self, directory):
        self.gain *= float((directory / "nested" / "gain.txt").read_text())
    def encode(self, h):
        return self.inner.encode(h)
    def decode(self, payload):
        return self.gain * self.inner.decode(payload)
"""
GAIN_FILES = {"codec/project/network.py": "GAIN = {}", "weights/nested/gain.txt": "{}", "table.txt": "{}"}
SCALED_ARGUMENTS = ("--codec", "codec/scaled.py:Scaled", "--weights", "weights", "--option", "table=table.txt")


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def read_results():
    return pandas.read_csv("out/sweep.csv")


@pytest.fixture
def sweep(cli, monkeypatch):
    """Return a function that runs a sweep with its jobs in this process, which saves importing torch for each."""

    def run_jobs(self, job_list):
        for job in job_list:
            yield job, jobs.Result.model_validate_json(jobs.perform(job.model_dump_json()))

    monkeypatch.setattr(runners.Runner, "run", run_jobs)
    thread_count = torch.get_num_threads()
    yield lambda *arguments: cli("sweep", *COMMON, *arguments)
    torch.set_num_threads(thread_count)


@pytest.fixture
def scaled_codec(cli):
    write_file("codec/scaled.py", SCALED)
    for name, template in GAIN_FILES.items():
        write_file(name, template.format(1))


@pytest.mark.parametrize("name", GAIN_FILES)
def test_sweep_rescores_after_codec_changes(sweep, scaled_codec, name):
    sweep(*SCALED_ARGUMENTS, "--env", "cdl-8x2")
    write_file(name, GAIN_FILES[name].format(0))
    assert sweep(*SCALED_ARGUMENTS, "--env", "cdl-8x2").status == 0
    assert read_results().nmse_db[0] == pytest.approx(0, abs=1e-4)  # The NMSE of an all-zero reconstruction.


def test_sweep_resumes_unchanged_codec(sweep, scaled_codec):
    sweep(*SCALED_ARGUMENTS, "--env", "cdl-8x2")
    assert "1 of 1 scores are done" in sweep(*SCALED_ARGUMENTS, "--env", "cdl-8x2").err


def test_sweep_omits_stale_score_of_other_shard(sweep, scaled_codec):
    shutil.copytree("weights", "other")
    arguments = (*SCALED_ARGUMENTS, "--weights", "other", "--env", "cdl-8x2")
    sweep(*arguments)
    write_file("other/nested/gain.txt", "0")
    sweep(*arguments, "--shard", "0/2")
    assert list(read_results().codec) == ["Scaled (weights)"]


def test_sweep_keeps_records_while_codec_is_broken(sweep, scaled_codec):
    sweep(*SCALED_ARGUMENTS, "--env", "cdl-8x2")
    write_file("codec/scaled.py", "syntax error")
    assert sweep(*SCALED_ARGUMENTS, "--env", "cdl-8x2").status == 2
    write_file("codec/scaled.py", SCALED)
    assert "1 of 1 scores are done" in sweep(*SCALED_ARGUMENTS, "--env", "cdl-8x2").err


@pytest.mark.parametrize("name", ["codec/project/network.py", "weights/nested/gain.txt", "parent.toml"])
def test_scenario_hash_covers_files_behind_link(scaled_codec, name):
    write_file("parent.toml", 'extends = "cdl-8x2"\ndoppler_hz = 1')
    write_file("channel.toml", 'extends = "parent.toml"')
    settings = {"channel": "channel.toml", "feedback_codec": "codec/scaled.py:Scaled", "feedback_weights": "weights"}
    scenario = Scenario({}, "cdl-image-8x2", settings)
    before = compute_scenario_hash(scenario)
    write_file(name, Path(name).read_text() + "0")
    assert compute_scenario_hash(scenario) != before


def test_sweep_separates_environment_files_with_one_name(sweep):
    for directory, snr_db in (("a", -20), ("b", 30)):
        write_file(f"{directory}/env.toml", f'extends = "cdl-8x2"\nestimation_snr_db = {snr_db}')
    sweep("--codec", "klt", "--env", "a/env.toml", "--env", "b/env.toml")
    assert "| env | a/env.toml | b/env.toml |" in Path("out/sweep.md").read_text(encoding="utf-8")


def test_sweep_accepts_environment_named_like_its_column(sweep):
    write_file("env.toml", 'extends = "cdl-8x2"')
    assert "| env | env |" in sweep("--codec", "klt", "--env", "env.toml", "--format", "md").out


def test_sweep_continues_after_failed_case(sweep):
    result = sweep("--codec", "klt", "--env", "cdl-8x2", "--over", "subcarriers=312,624")
    assert (result.status, list(read_results().subcarriers)) == (2, [624])
    assert "klt with subcarriers = 312: " in result.err


def test_sweep_continues_after_case_ends_its_process(cli, scaled_codec):
    result = cli("sweep", *COMMON, *SCALED_ARGUMENTS, "--env", "cdl-8x2", "--over", "subcarriers=312,624")
    assert list(read_results().subcarriers) == [624]
    assert "subcarriers = 312: Its process ended with status 7" in result.err


def test_sweep_csv_holds_exact_settings(sweep):
    sweep("--codec", "klt", "--env", "cdl-8x2", "--over", "bit_error_rate=0,1e-7,0.12345678")
    assert list(read_results().bit_error_rate) == [0, 1e-7, 0.12345678]


def test_sweep_marks_transferred_weights(sweep):
    weights = ROOT / "baselines/klt/weights/cdl-8x2-v0"
    result = sweep("--codec", "klt", "--weights", weights, "--env", "cdl-8x2", "--env", "cdl-mixed-8x2")
    assert list(read_results().transferred) == [False, True]
    (row,) = [line for line in result.out.splitlines() if line.startswith("klt")]
    assert [cell.endswith("*") for cell in row.split()[-2:]] == [False, True]


@pytest.mark.parametrize("name", ["sweep.csv", "sweep.md", "sweep.png"])
def test_sweep_refuses_to_replace_user_file(sweep, name):
    sweep("--codec", "klt", "--env", "cdl-8x2")
    content = "codec,snr,bler\nMatplotlib,0,0.1\n"
    write_file(f"out/{name}", content)
    assert sweep("--codec", "klt", "--env", "cdl-8x2").status == 2
    assert Path("out", name).read_text() == content


def test_sweep_continues_in_directory_of_release_0_3_1(sweep):
    shutil.copytree(ROOT / "tests/stored/0.3.1/sweep", "out")
    (old_record,) = map(commbench.Record.load, Path("out/records").glob("*.json"))
    assert sweep("--codec", "klt", "--env", "cdl-8x2", "--over", "estimation_snr_db=10").status == 0
    expected = 10 * np.log10(old_record.at(144).per_sample["nmse"][:4].mean())
    assert read_results().nmse_db[0] == pytest.approx(expected, abs=0.02)


def test_sweep_leaves_missing_metric_blank(sweep):
    result = sweep("--codec", "klt", "--env", "cdl-8x2", "--env", "uma-32x4", "--format", "md")
    assert result.out.strip().endswith("|  |")
