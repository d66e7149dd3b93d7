"""The time that `commbench.train` takes, validation included, to reach a baseline's validation score. Baseline:
the same network under its paper's recipe: eager float32, Adam at 1e-4 and the paper's batch size. The ratio is how
many times sooner. Our budget doubles until the score is reached, so it is a lower bound."""

import tempfile
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import commbench
from benchmarks.timing import Row, timed
from commbench.core.splits import prepare_split
from commbench.harness.loading import Loader

PAPER_SECONDS = (30, 120)
CPU = torch.device("cpu")


def _rows(name: str, env: str, batch_size: int, **point: Any) -> Iterator[Row]:
    task, bits = commbench.load_task(env), point.get("bits")
    metric = task.environment.metrics[0]
    for split in ("train", "validation"):  # Neither side pays for drawing the data.
        deque(prepare_split(task, split), maxlen=0)

    def score(codec: Any, **weights: Any) -> float:
        record = commbench.evaluate(codec, task, split="validation", samples=1_000, device="cpu", **point, **weights)
        return float(record.points[0][metric.name])

    torch.manual_seed(0)
    loader = Loader(name, task)
    codec = loader.untrained(bits or point["snr_db"], loader.plan.options)
    optimiser, spent_s, budget_s = torch.optim.Adam(codec.parameters(), 1e-4), 0.0, 1.5
    for paper_s in PAPER_SECONDS:
        started, losses = time.perf_counter() - spent_s, task.losses(codec, batch_size, task.size("train"), CPU)
        while (spent_s := time.perf_counter() - started) < paper_s:
            optimiser.zero_grad()
            next(losses)().backward()
            optimiser.step()
        goal = score(codec)
        while True:
            with tempfile.TemporaryDirectory() as out:
                ours = timed(partial(commbench.train, name, task, out, bits=bits, minutes=budget_s / 60, device="cpu"))
                reached = score(name, weights=out)
            if (reached >= goal if metric.higher_is_better else reached <= goal) or budget_s > paper_s:
                break
            budget_s *= 2
        ratio = f"{spent_s / ours.seconds:.1f}"
        results = f"{reached:.2f} dB in {ours.seconds:.1f} s", f"{goal:.2f} dB in {spent_s:.0f} s"
        yield name, *results, ratio, f"{ours.peak_gb:.2f}", "≥ 5"


def rows() -> Iterator[Row]:
    yield from _rows("vqvae", "cdl-8x2", 64, bits=576)
    yield from _rows("adjscc-serial", "rayleigh-2x2", 32, snr_db=10)
