"""When a step is recorded and what a replay is given, with fakes of CUDA's streams and graphs."""

import random
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from commbench.core.errors import CodecError, CommbenchError
from commbench.harness.training.cuda_graph import GraphedStep


class FakeCuda:
    """As on CUDA, a step that is being recorded does not run, and a replay reads and writes the recorded tensors."""

    def __init__(self):
        self.recording, self.debug_mode, self.ran, self.replays = False, 0, [], 0

    def step(self, batch):
        if self.recording:
            self.batch, self.loss = batch, torch.zeros(())
            return self.loss
        self.ran.append(float(loss := batch()))
        return loss

    def replay(self):
        self.replays += 1
        self.loss.copy_(self.step(self.batch))

    @contextmanager
    def graph(self, graph, stream):
        self.recording = True
        yield
        self.recording = False


@pytest.fixture
def cuda(monkeypatch):
    fake = FakeCuda()
    for name, value in {
        "Stream": MagicMock(),
        "current_stream": MagicMock(),
        "stream": nullcontext,
        "CUDAGraph": lambda: fake,
        "graph": fake.graph,
        "get_sync_debug_mode": lambda: fake.debug_mode,
        "set_sync_debug_mode": partial(setattr, fake, "debug_mode"),
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    return fake


def losses(cuda, loss, wrap=partial):
    step = GraphedStep(cuda.step, torch.device("cuda"))
    return [float(step(wrap(loss, {"source": torch.tensor([value, 0.5])}))) for value in range(6)]


EXPECTED = [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]


def test_each_batch_is_trained_on_once_and_replayed_from_the_fourth(cuda, capsys):
    assert losses(cuda, lambda batch: batch["source"].sum()) == cuda.ran == EXPECTED
    assert (cuda.replays, cuda.debug_mode, capsys.readouterr().err) == (3, 0, "")


@pytest.mark.parametrize("draw", [partial(torch.rand, ()), random.random, np.random.rand])
def test_a_loss_that_draws_on_the_cpu_is_not_replayed(cuda, draw, capsys):
    assert losses(cuda, lambda batch: batch["source"].sum() + 0 * draw()) == cuda.ran == EXPECTED
    assert cuda.replays == 0 and "random numbers on the CPU" in capsys.readouterr().err


def test_a_loss_that_waits_is_not_replayed(cuda, capsys):
    def loss(batch):
        if cuda.debug_mode == "error":
            raise CodecError("called a synchronizing CUDA operation")
        return batch["source"].sum()

    assert losses(cuda, loss) == cuda.ran == EXPECTED
    assert (cuda.replays, cuda.debug_mode) == (0, 0) and "waits for the GPU" in capsys.readouterr().err


def test_a_batch_whose_tensors_are_hidden_is_not_replayed(cuda, capsys):
    assert losses(cuda, lambda batch: batch["source"].sum(), lambda loss, batch: lambda: loss(batch)) == EXPECTED
    assert cuda.replays == 0 and "functools.partial" in capsys.readouterr().err


def test_a_recording_that_fails_says_what_to_change(cuda, monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph", MagicMock(side_effect=RuntimeError("not permitted\nwhen capturing")))
    with pytest.raises(CommbenchError, match=r"\(not permitted\). Take cuda_graph out"):
        losses(cuda, lambda batch: batch["source"].sum())
