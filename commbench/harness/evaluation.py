"""`commbench.evaluate`: from a codec and an environment to a record."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from commbench.core.codec import Codec, Reference
from commbench.core.console import progress, say
from commbench.core.devices import keep_freed_memory, resolve_device, seeded
from commbench.core.errors import CommbenchError
from commbench.core.provenance import Provenance
from commbench.core.splits import check_batch, default_batch_size, index_runs, sample_count, split_fingerprint
from commbench.core.task import Task
from commbench.core.weights import weights_fingerprint
from commbench.harness import fresh_process, origin
from commbench.harness.content_hash import compute_content_hash
from commbench.harness.costs import measure_costs
from commbench.harness.discovery import find_codec
from commbench.harness.ends import Decoder, Ends
from commbench.harness.instances import options_of
from commbench.harness.intervals import Estimate, estimates
from commbench.harness.leaks import samples_met, stored_sketches
from commbench.harness.loading import CodecLike, Loader, Points, check_instance, instances_by_point, requested_points
from commbench.harness.records import SCHEMA_VERSION, SCORER_VERSION, Point, Record
from commbench.harness.tasks import TaskLike, load_task


def evaluate(
    codec: CodecLike,
    env: TaskLike,
    *,
    bits: Points = None,
    snr_db: Points = None,
    split: str = "test",
    samples: int | None = None,
    batch_size: int | None = None,
    weights: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    device: str | None = None,
    examples: int = 0,
    fresh_decoder: bool = False,
    transfer: bool = False,
) -> Record:
    """Score a codec, given as a name, a class or an instance. An instance is left as it was.

    With no points named, all the official ones that the codec has are scored. Select models on
    `split="validation"`. For other settings or one's own data, pass a task from `load_task`.
    `examples` keeps that many sources and reconstructions in `record.examples`. With
    `fresh_decoder`, the decoder runs in a process of its own, as it does for `submit`.
    `transfer` allows weights that were trained on another environment.
    """
    task, where = load_task(env), resolve_device(device)
    count, requested = sample_count(task, split, samples), requested_points(task, bits=bits, snr_db=snr_db)
    if batch_size is not None:
        check_batch(task, "--batch-size", min(batch_size, count), split)
    with ExitStack() as stack:
        remote = None
        if not isinstance(codec, Codec):
            codecs = (loader := Loader(codec, task, weights, options, transfer)).by_point(requested)
            remote = stack.enter_context(fresh_process.fresh_decoder(loader, where)) if fresh_decoder else None
        elif weights is not None or options or fresh_decoder:
            raise CommbenchError("Weights, options and a fresh process need a codec's name or class, not an instance.")
        else:
            check_instance(codec, task, transfer)
            codecs = instances_by_point(codec, task, requested)
        return score(task, codecs, where, remote, split, samples, batch_size, examples)


def score(
    task: Task,
    codecs: dict[float, Codec],
    device: torch.device,
    remote: Decoder | None = None,
    split: str = "test",
    samples: int | None = None,
    batch_size: int | None = None,
    examples: int = 0,
) -> Record:
    """`evaluate`, of codecs that are loaded."""
    task, first = _at_trained_scale(task, codecs), next(iter(codecs.values()))
    name, count, ends = _provenance(first).name, sample_count(task, split, samples), _ends(task, codecs, device, remote)
    draws, timed = task.draws_per_source if split == "test" else 1, split == "test" and samples is None
    with seeded(0, device), progress(f"Scoring {name}", count) as show:
        values = _measure(task, ends, split, count, batch_size, show)
        scores = dict(zip(values, estimates(task.environment, list(values.values()), draws), strict=True))
        models = {codec: _describe_model(codec) for codec in set(codecs.values())}
        points = []
        for point, codec in codecs.items():
            fields = models[codec] | dict(measure_costs(task, codec, point, split, timed, ends[point]))
            points.append(_summarise(task, point, values[point], scores[point], fields))
            if not isinstance(codec, Reference) and (advice := task.advice(codec, split, values[point])):
                say(f"At {task.environment.axis.name} = {point:g}, {advice}.")

    reasons = _unofficial_because(task, split, samples, list(codecs))
    if split == "test" and (met := samples_met(task, stored_sketches(codecs.values()), split, count)):
        say(f"These weights were trained on {met:,} of these samples, so this score is on training data.")
        reasons.append("the weights were trained on some of its samples")
    environment = task.environment
    record = Record(
        schema_version=SCHEMA_VERSION,
        env=environment.id,
        codec=name,
        status="reference" if isinstance(first, Reference) else "measured",
        official=not reasons,
        unofficial_because=reasons,
        point_name=task.environment.axis.name,
        ranked_by=task.environment.metrics[0].name,
        traits=task.describe_codec(first),
        points=points,
        split=split,
        samples=count,
        draws_per_source=draws,
        data=task.data,
        environment=None if environment.standard else environment.model_dump(mode="json"),
        env_fingerprint=environment.fingerprint,
        samples_fingerprint=split_fingerprint(task, split) if task.data or environment.paths else None,
        seed=environment.seed,
        scorer_version=SCORER_VERSION,
        commit=origin.commit(),
        versions=origin.versions(),
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
    )
    record._places = task.places if split == "test" else None
    if examples:
        batch = task.batch(split, torch.arange(0, count, record.draws_per_source)[:examples])
        record.examples[None] = batch["source"].numpy()
        for point in codecs:
            if (reconstruction := ends[point].reconstruct(batch, point)) is not None:
                record.examples[point] = reconstruction.cpu().numpy()
    return record


def _at_trained_scale(task: Task, codecs: dict[float, Codec]) -> Task:
    tasks = [task.suited_to(notes) if (notes := _provenance(codec).notes) else task for codec in codecs.values()]
    if any(other.notes != tasks[0].notes for other in tasks):
        raise CommbenchError("These weights were trained at different scales. Score one budget at a time, with --bits.")
    return tasks[0]


def first_scores(task: Task, codecs: dict[float, Codec], count: int, device: torch.device) -> dict[float, np.ndarray]:
    """Each point's ranking quantity on the first test samples, as `evaluate` would store it."""
    with seeded(0, device):
        values = _measure(task, _ends(task, codecs, device), "test", count, None, lambda done: None)
    return {point: quantities[task.environment.metrics[0].quantity] for point, quantities in values.items()}


def _ends(
    task: Task, codecs: dict[float, Codec], device: torch.device, remote: Decoder | None = None
) -> dict[float, Ends]:
    shared = {codec: Ends(task, codec, device, remote) for codec in set(codecs.values())}
    return {point: shared[codec] for point, codec in codecs.items()}


def _measure(
    task: Task, ends: dict[float, Ends], split: str, count: int, batch_size: int | None, show: Callable[[float], None]
) -> dict[float, dict[str, np.ndarray]]:
    values: dict[float, dict[str, np.ndarray]] = {point: defaultdict(lambda: np.full(count, np.nan)) for point in ends}
    keep_freed_memory()
    done = 0
    metrics = filter(None, (task.environment.metric(metric.name) for metric in task.environment.metrics))
    group = math.lcm(*(metric.group for metric in metrics))  # Samples that are scored together stay in one batch.
    size = math.ceil((batch_size or default_batch_size(task, split)) / group) * group
    for indices in index_runs(task, split, count, size):
        batch = task.batch(split, indices)
        rows = slice(done, done := done + len(batch["source"]))
        for point, own in ends.items():
            for quantity, measured in own.measure(batch, point).items():
                values[point][quantity][rows] = measured.numpy()
        show(done)
    return {
        point: {name: own for name, own in found.items() if not np.isnan(own).all()} for point, found in values.items()
    }


def _provenance(codec: Codec) -> Provenance:
    return codec.provenance or Provenance(name=find_codec(type(codec)).name, options=options_of(codec))


def _describe_model(codec: Codec) -> dict[str, Any]:
    """The fields that are the same at every point that an instance serves."""
    provenance = _provenance(codec)
    fingerprint = weights_fingerprint(codec)  # It has changed if the caller trained the instance further.
    is_as_loaded = codec.provenance is not None and fingerprint == provenance.weights_fingerprint
    content_hash = provenance.content_hash if is_as_loaded else None
    return {
        "options": json.loads(json.dumps(provenance.options, default=repr)),
        "weights_fingerprint": fingerprint,
        "content_hash": content_hash or compute_content_hash(codec, provenance.options, None, fingerprint),
        "training": provenance.training if is_as_loaded else None,
        "is_transferred": is_as_loaded and provenance.is_transferred,
    }


def _summarise(
    task: Task, point: float, quantities: dict[str, np.ndarray], scores: dict[str, Estimate], fields: dict[str, Any]
) -> Point:
    cost = task.describe_point(point, {name: float(values.mean()) for name, values in quantities.items()})
    figures: dict[str, Any] = (
        {task.environment.axis.name: point} | cost | {name: score.value for name, score in scores.items()}
    )
    summary = Point(**figures, intervals={name: (score.low, score.high) for name, score in scores.items()}, **fields)
    summary.per_sample.update(quantities)
    return summary


def _unofficial_because(task: Task, split: str, samples: int | None, points: list[float]) -> list[str]:
    environment = task.environment
    conditions = {
        "the environment is not a standard one, or was changed": not environment.standard,
        "the source is the user's own data": task.data is not None,
        f"it scores the {split} split": split != "test",
        "it scores a chosen number of samples": samples is not None,
        "a point is not an official one": not set(points) <= set(environment.points),
    }
    reasons = [reason for reason, holds in conditions.items() if holds]
    if not reasons and (fault := task.test_set_fault()):
        reasons.append(fault)
    return reasons
