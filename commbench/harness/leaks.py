"""Rule 8: signs that a codec has met the samples that it is scored on, or has met none at all."""

import secrets
from collections.abc import Iterable

import numpy as np
import torch

from commbench.core.codec import Codec
from commbench.core.errors import CommbenchError, RuleViolation
from commbench.core.splits import default_batch_size
from commbench.core.task import Task
from commbench.data.copies import find_copies
from commbench.data.sketches import has_lost_sketches, known_among, packed
from commbench.data.streams import FRESH_CHUNK
from commbench.harness.ends import Ends
from commbench.harness.loading import Loader
from commbench.harness.records import Record
from commbench.harness.tasks import load_task

_FRESH_SAMPLES = 1_024
# An honest codec fails either test at a point about once in ten million submissions.
_CHANCE, _MOST_ABOVE_FRESH = 1e-7, 0.02


def samples_met(task: Task, stored: bytes, split: str, count: int | None = None) -> int:
    """How many of the split's first samples are among the sketches that weights keep of their training data."""
    if not stored or not (parts := list(task.sketch(split, count))):
        return 0
    sketches = np.concatenate(parts)
    met = find_copies(sketches, stored, task.sketch_tolerance)
    published = task.content("test") is None and "train_samples" not in task.environment.fields
    if met.any() and split == "test" and published and task.content("train") is None:
        # CIFAR-10 has some images in both of its own splits.
        met &= ~known_among(
            sketches, packed(task.sketch("train", min(50_000, task.size("train")))), task.sketch_tolerance
        )
    return int(met.any(1).sum())


def stored_sketches(codecs: Iterable[Codec]) -> bytes:
    return b"".join(
        {codec.provenance.notes.sketches for codec in codecs if codec.provenance and codec.provenance.notes}
    )


def require_unseen(task: Task, codecs: Iterable[Codec]) -> None:
    """Refuse weights whose training data holds test samples, or cannot be told from them."""
    codecs = list(codecs)
    stored, others = stored_sketches(codecs), set()
    for notes in (codec.provenance.notes for codec in codecs if codec.provenance and codec.provenance.notes):
        for stage in notes.training.stages if notes.training else []:
            if stage.environment is None and stage.is_on_user_data:
                raise RuleViolation(
                    8,
                    f"the weights were trained on {stage.data} by an earlier release, which kept no fingerprints "
                    "of the samples. Train them again, or let `train --resume` read that data once more.",
                )
            others.add(stage.base)
        # A task that makes no sketches had none to lose.
        if has_lost_sketches(notes) and next(task.sketch("test", 1), None) is not None:
            raise RuleViolation(
                8,
                "the weights were fine-tuned from a model that was trained on a data file, and the fingerprints of "
                "that file's samples were lost when the run was resumed. Run the `train` command again with "
                "--resume and its original --weights.",
            )
    for other in map(load_task, filter(None, others - {task.environment.base})):
        # Generated splits share no seed, but one published set's training split may be in another's test split.
        if not other.draws_afresh and other.training_data == Task.training_data and type(other) is type(task):
            stored += packed(other.sketch("train")) + packed(other.sketch("validation"))
    if met := samples_met(task, stored, "test"):
        raise RuleViolation(8, f"the weights were trained on {met:,} of the test samples of {task.environment.id}.")


def require_no_better_on_test(task: Task, codecs: dict[float, Codec], record: Record, device: torch.device) -> None:
    """On a generated environment, score samples that nobody has seen. This needs no word on the training data."""
    metric, ends = task.environment.metrics[0], {point: Ends(task, codec, device) for point, codec in codecs.items()}
    values: dict[float, list[np.ndarray]] = {}
    for _ in range(_FRESH_SAMPLES // FRESH_CHUNK if task.draws_afresh else 0):
        for sources in task.draw(FRESH_CHUNK, secrets.randbits(62)).split(default_batch_size(task, "test")):
            for point, own in ends.items():
                measured = own.measure({"source": sources}, point, ranking_only=True)
                values.setdefault(point, []).append(measured[metric.quantity].numpy())
    for point, parts in values.items():
        from scipy.stats import mannwhitneyu

        sign, fresh = metric.sign, np.concatenate(parts)
        test = record.at(point).per_sample[metric.quantity]
        # The second test finds a small part of the test set that was learned by heart.
        if (
            mannwhitneyu(sign * test, sign * fresh, alternative="greater").pvalue < _CHANCE
            or np.mean(sign * test > np.max(sign * fresh) + 1e-6 * abs(test)) > _MOST_ABOVE_FRESH
        ) and np.ptp(np.concatenate([test, fresh])) > 1e-5 * abs(test).max():
            scores = [f"{metric.convert(part.mean()):.{metric.decimals}f}" for part in (test, fresh)]
            raise RuleViolation(
                8,
                f"at {record.point_name} = {point:g} the codec does clearly better on the test set "
                f"({metric.name} {scores[0]}) than on {len(fresh):,} fresh samples ({scores[1]}).",
            )


def require_trained(loader: Loader, point: float, codec: Codec) -> None:
    """Refuse parameters that are still the random numbers that the constructor drew."""

    def trainable(one: Codec) -> dict[str, torch.Tensor]:
        return {name: value.detach() for name, value in one.named_parameters() if value.requires_grad}

    if not (loaded := trainable(codec)):
        return
    again = trainable(loader.load(point, seed=1))
    drawn = [name for name, value in loaded.items() if not torch.equal(value, again[name])]
    if not drawn and codec.provenance and (training := codec.provenance.training) and not training.has_gradient_steps:
        first, second = (
            trainable(loader.untrained(point, codec.provenance.options, training.seed + n)) for n in (0, 1)
        )
        random = [name for name in first if name in loaded and not torch.equal(first[name], second[name])]
        drawn = [name for name in random if torch.allclose(loaded[name], first[name], rtol=1e-3, atol=1e-6)]
    if drawn:
        raise CommbenchError(
            f"'{drawn[0]}' of {loader.found.name} was never trained: it is as the constructor drew it. Train it, or "
            "load its weights. A value that is meant to be random belongs in a buffer."
        )
