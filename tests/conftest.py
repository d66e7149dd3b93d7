import contextlib
import errno
import io
import os
import shutil
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import commbench
from commbench.cli import main
from commbench.core.catalog import load_environment
from commbench.core.files import home
from commbench.core.provenance import TrainedEnvironment, Training
from commbench.core.registry import newest_ids, task_kind
from commbench.harness.plugins import registered
from commbench.leaderboard.store import entrants

ROOT = Path(__file__).parent.parent
SAMPLE_CODECS = Path(__file__).with_name("sample_codecs.py")
ENTRIES = [(env_id, name) for env_id in newest_ids().values() for name in entrants(env_id)]
ON_BOARDS = sorted({name for _, name in ENTRIES} & set(registered()))


def main_board(name):
    """Of a codec's boards, the one with the most rows."""
    return max((env_id for env_id, entrant in ENTRIES if entrant == name), key=lambda env_id: len(entrants(env_id)))


def family_of(env_id):
    """The package of an environment's kind of task."""
    return task_kind(load_environment(env_id).task).package.rpartition(".")[2]


def make_training(seed):
    """Return the metadata of a finished training run on cdl-8x2."""
    environment = TrainedEnvironment.of(load_environment("cdl-8x2"))
    budget = {"steps": 10, "samples": 640, "minutes": 1, "settings": {"batch_size": 64}}
    labels = {"env": "cdl-8x2-v0", "data": "20,000 samples of the training split", "device": "cpu"}
    return Training(seed=seed, finished=True, environment=environment, **budget, **labels)


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def sample_codec(name):
    return f"{SAMPLE_CODECS}:{name}"


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """An empty cache, the user's installed data sets, and no way to the network."""
    folder = tmp_path_factory.mktemp("home")
    if (home() / "data").is_dir():
        shutil.copytree(home() / "data", folder / "data")
    with pytest.MonkeyPatch.context() as patch, socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        patch.setenv("COMMBENCH_HOME", str(folder))
        patch.setenv("COMMBENCH_MIRROR", f"http://127.0.0.1:{unlistened.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
            patch.setenv("OMP_NUM_THREADS", "1")
            torch.set_num_threads(1)
        yield folder


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("COMMBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def require(name):
    from commbench.data.published import published_set

    if not published_set(name).installed:
        pytest.skip(f"{name} is not installed: run `commbench data add {name}`")


@pytest.fixture
def cifar10():
    require("cifar10")


@pytest.fixture(scope="session")
def cdl():
    return commbench.load_task("cdl-8x2")


SMALL = {"train_samples": 250, "validation_samples": 32, "test_samples": 32}


@pytest.fixture(scope="session")
def small_cdl():
    return commbench.load_task("cdl-8x2", settings=SMALL)


def smooth_image(seed, height=32, width=32):
    coarse = np.random.default_rng(seed).integers(30, 226, (height // 8, width // 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for index in range(20):
        smooth_image(index).save(folder / f"{index:02}.png")
    return folder


@pytest.fixture(scope="session")
def image_task(image_folder):
    """A standard image link on made-up images, which needs no data set."""

    def load(env="rayleigh-2x2", **settings):
        folders = {"images": str(image_folder), "train_images": str(image_folder)}
        return commbench.load_task(env, settings=folders | settings)

    return load


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """Run the command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["commbench", *map(str, arguments)])
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code or 0, out.getvalue(), err.getvalue())

    return run
