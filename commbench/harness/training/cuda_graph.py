"""A whole training step as one CUDA graph, which spares the CPU from launching its hundreds of small kernels."""

import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from commbench.core.console import say
from commbench.core.errors import CodecError, CommbenchError

Batch = Callable[[], Tensor]
# In these, kernels are compiled and tuned, and the optimiser makes its state.
_WARM_UP_STEPS = 2


@contextmanager
def _no_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # That the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _random_state() -> object:
    """Of the CPU's generators, whose draws a graph would repeat for ever."""
    return torch.get_rng_state().tolist(), random.getstate(), pickle.dumps(np.random.get_state())


def _tensors(batch: Batch) -> list[Tensor]:
    assert isinstance(batch, partial)
    return [leaf for leaf in tree_leaves((batch.args, batch.keywords)) if isinstance(leaf, Tensor)]


class GraphedStep:
    """Takes the first steps one kernel at a time, records the next, and from then on replays it on new tensors."""

    def __init__(self, step: Callable[[Batch], Tensor], device: torch.device) -> None:
        self._step, self._stream = step, torch.cuda.Stream(device)
        self._taken = 0
        self._recorded: tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        """The loss, which the next call may overwrite."""
        if self._recorded:
            graph, inputs, loss = self._recorded
            for own, new in zip(inputs, _tensors(batch), strict=True):
                own.copy_(new)
            graph.replay()
            return loss
        # Autograd remembers a parameter's stream, and the default stream cannot be recorded.
        outer = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(outer)
        try:
            with torch.cuda.stream(self._stream):
                loss = self._step_and_record(batch) if self._taken == _WARM_UP_STEPS else self._step(batch)
        finally:
            outer.wait_stream(self._stream)
        self._taken += 1
        return loss

    def _step_and_record(self, batch: Batch) -> Tensor:
        if not isinstance(batch, partial):
            say("Going on without a CUDA graph, as this task does not give its batches as functools.partial.")
            return self._step(batch)
        before = _random_state()
        try:  # A failed recording cannot be undone, so a step that would fail it is found first.
            with _no_waits():
                loss = self._step(batch)
        except CodecError as error:
            loss = self._step(batch)
            say(f"Going on without a CUDA graph, as the step waits for the GPU: {error}")
            return loss
        if _random_state() != before:
            say("Going on without a CUDA graph, as the loss draws random numbers on the CPU.")
            return loss
        args, keywords = tree_map_only(Tensor, Tensor.clone, (batch.args, batch.keywords))
        graph, fixed = torch.cuda.CUDAGraph(), partial(batch.func, *args, **keywords)
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                self._recorded = graph, _tensors(fixed), self._step(fixed)
        except (CodecError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise CommbenchError(
                f"The step cannot be recorded ({cause}). Take cuda_graph out of recipe.toml."
            ) from error
        return loss
