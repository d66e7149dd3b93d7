"""Training samples a second on a GPU, with the step as one CUDA graph. Baseline: no graph and no compiling."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import torch

import commbench
from benchmarks.timing import Row
from commbench.harness.loading import Loader
from commbench.harness.training.checkpoints import Budget
from commbench.harness.training.compilation import Compilation
from commbench.harness.training.steps import Stepper

CASES = {
    "adjscc-serial": "rayleigh-2x2",
    "snrformer": "rayleigh-2x2",
    "eigen-transformer": "uma-32x4-rank2",
    "convcsinet": "indoor-32x1",
}
_STEPS, _ROUNDS, _BATCH_SIZE = 20, 3, 256


def _samples_a_second(name: str, env: str, **changes: Any) -> float:
    generated = "train_samples" in commbench.load_task(env).environment.fields
    loader = Loader(name, commbench.load_task(env, settings={"train_samples": 250} if generated else {}))
    loader.plan, gpu = loader.plan.model_copy(update=changes | {"batch_size": _BATCH_SIZE}), torch.device("cuda")
    codec = loader.untrained(loader.supported([])[-1], loader.plan.options).to(gpu)
    stepper, done = Stepper(loader, codec, Compilation(codec, loader.plan, Budget(10_000), gpu), gpu), itertools.count()

    def seconds(steps: int) -> float:
        started = time.perf_counter()
        for step in itertools.islice(done, steps):
            stepper.step(step, 0.9)
        torch.cuda.synchronize()
        return time.perf_counter() - started

    seconds(5)
    return _STEPS * _BATCH_SIZE / min(seconds(_STEPS) for _ in range(_ROUNDS))


def rows() -> Iterator[Row]:
    for name, env in CASES.items() if torch.cuda.is_available() else ():
        torch.cuda.reset_peak_memory_stats()
        ours, peak_gb = _samples_a_second(name, env, cuda_graph=True), torch.cuda.max_memory_allocated() / 1e9
        baseline = _samples_a_second(name, env, compile=())
        yield name, f"{ours:,.0f}/s", f"{baseline:,.0f}/s", f"{ours / baseline:.1f}", f"{peak_gb:.2f}", "≥ 2"
