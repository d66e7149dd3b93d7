"""`data export`: a split's samples, and what a codec sends for each."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from commbench.core.codec import Codec, PayloadCodec, Reference
from commbench.core.devices import seeded
from commbench.core.errors import CommbenchError
from commbench.core.splits import index_runs, sample_count, source_batches
from commbench.core.task import Task
from commbench.core.tensor_files import Tensors
from commbench.data.export import export_arrays


@runtime_checkable
class LossyLink(Protocol):
    """A task whose link may change a payload between the encoder and the decoder."""

    @property
    def has_link_errors(self) -> bool: ...
    def remove_link_errors(self, batch: Tensors) -> Tensors: ...


def export_split(
    task: Task, split: str, samples: int | None, out: Path, codec: Codec | None = None
) -> dict[str, tuple[int, ...]]:
    """Write a split's samples to `out`, and return the arrays' shapes.

    With a codec, the samples are the encoder's inputs and `payload` is its output: bool, and padded with zeros. If
    those inputs are noisy, NAME_clean has the samples that are scored. If the link has errors, `payload_received` has
    what the decoder gets.
    """
    count = sample_count(task, split, samples)
    first_sample = task.sources(split, torch.arange(1))
    sources = {name: _iterate_sources(task, split, count, name) for name in _name_parts(task, first_sample)}
    if codec is None:
        return export_arrays(out, count, sources)
    if not isinstance(codec, PayloadCodec) or isinstance(codec, Reference):
        raise CommbenchError("This codec sends no payload of bits. Leave out --codec.")

    arrays = dict(sources)
    if "estimate" in task.batch(split, torch.arange(1)):
        for name, clean_batches in sources.items():
            arrays[name] = _iterate_estimates(task, split, count, name)
            arrays[f"{name}_clean"] = clean_batches
    arrays["payload"] = _iterate_payloads(task, split, count, codec, with_link_errors=False)
    if isinstance(task, LossyLink) and task.has_link_errors:
        arrays["payload_received"] = _iterate_payloads(task, split, count, codec, with_link_errors=True)
    return export_arrays(out, count, arrays)


def _name_parts(task: Task, sources: Tensor) -> Tensors:
    parts = task.present(sources)
    return parts if isinstance(parts, dict) else {task.source_name: parts}


def _iterate_sources(task: Task, split: str, count: int, name: str) -> Iterator[np.ndarray]:
    for sources in source_batches(task, split, count):
        yield _name_parts(task, sources)[name].numpy()


def _iterate_estimates(task: Task, split: str, count: int, name: str) -> Iterator[np.ndarray]:
    for indices in index_runs(task, split, count):
        estimates = task.batch(split, indices)["estimate"]
        yield _name_parts(task, estimates)[name].numpy()


def _iterate_payloads(
    task: Task, split: str, count: int, codec: PayloadCodec, with_link_errors: bool
) -> Iterator[np.ndarray]:
    for indices in index_runs(task, split, count):
        batch = task.at_point(task.batch(split, indices), codec.bits * task.shares(codec.spec))
        if isinstance(task, LossyLink) and not with_link_errors:
            batch = task.remove_link_errors(batch)
        # Seeded, so that a stochastic encoder sends the same bits for `payload` and for `payload_received`.
        with torch.no_grad(), seeded(int(indices[0])):
            message, _ = task.send(codec, batch)
        yield message["payload"].numpy()
