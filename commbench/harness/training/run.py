"""The training of one model: steps, validation, checkpoints and the weights file."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from commbench.core.console import progress, say
from commbench.core.devices import seeded_generator
from commbench.core.errors import CommbenchError
from commbench.core.file_hashes import compute_path_hash
from commbench.core.fit_effort import measure_fit_effort
from commbench.core.parsing import digest
from commbench.core.provenance import WeightsNotes
from commbench.core.running import codec_code
from commbench.core.splits import check_batch, default_batch_size, prepare_split
from commbench.core.task import Task
from commbench.core.tensor_files import Tensors
from commbench.core.weights import read_weights, transfer_weights, write_weights
from commbench.data.sketches import has_lost_sketches
from commbench.harness.loading import Loader
from commbench.harness.source_files import compute_source_hash
from commbench.harness.training.checkpoints import Budget, RunState, load_checkpoint, save_checkpoint, stored_state
from commbench.harness.training.compilation import Compilation
from commbench.harness.training.notes import RunNotes
from commbench.harness.training.signals import deferred_stop
from commbench.harness.training.steps import Stepper
from commbench.harness.training.validation import Validation

# The rate decays to zero, so late weights are the likely winners.
_VALIDATE_AT = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 1.0)
_CHECKPOINT_EVERY_S = 30
_TRAINED_PER_VALIDATED = 3


def checkpoint_path(weights_path: Path) -> Path:
    return weights_path.parent / "checkpoints" / weights_path.name


def _get_complete_sketches(notes: WeightsNotes) -> bytes | None:
    """Return the sketches of a weights file, or None if some were lost."""
    return None if has_lost_sketches(notes) else notes.sketches


class _TrainingSources:
    """The first `count` of the training set's sources in batches, for `Codec.fit`."""

    def __init__(self, task: Task, count: int, device: torch.device, show: Callable[[float], None]) -> None:
        self._task, self._count, self._device, self._show = task, count, device, show
        self.used = 0

    def __iter__(self) -> Iterator[Any]:
        task, given, size = self._task, 0, self._task.size("train")
        # A fit may stop early, and a user's file may be sorted.
        order = torch.randperm(size, generator=seeded_generator(0)) if task.data else torch.arange(size)
        for indices in order[: self._count].split(default_batch_size(task, "train")):
            given += len(indices)
            self.used = max(self.used, given)
            self._show(given)
            yield task.present(task.sources("train", indices).to(self._device))


class Run:
    """Trains the model that serves `points`, by torch's global generator, and writes it to `path`."""

    def __init__(
        self,
        loader: Loader,
        points: list[float],
        path: Path,
        budget: Budget,
        seed: int,
        device: torch.device,
        start: Path | None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.loader, self.task, self.plan = loader, loader.task, loader.plan
        self.path, self.budget, self.device = path, budget, device
        check_batch(self.task, "batch_size", self.plan.batch_size)
        self._start = start and start / path.name
        if self._start and not self._start.is_file():
            raise CommbenchError(f"The training starts from {self._start}, which is missing. Train that first.")
        self._origin = read_weights(self._start)[1] if self._start else None
        self.notes = RunNotes(loader, seed, device, self._origin, stored_state(checkpoint_path(path)))
        if options is not None:
            self.notes.options = options
        self.codec = loader.untrained(points[-1], self.notes.options, seed).to(device)
        self.label = f"{loader.found.name} ({path.stem})"
        self._source_hash = compute_source_hash(self.codec, loader.found.entry_module)
        self.state = RunState(identity=self.notes.identity(), source_hash=self._source_hash, inherited_sketches=b"")
        self.best: Tensors = {}
        self._fitted_steps = 0
        self._fitted_samples = 0
        self._validation = Validation(loader, self.notes.options, points, device)
        self._compilation = Compilation(self.codec, self.plan, budget, device)

    def fit(self, most: int | None = None) -> None:
        """In closed form, on at most that many samples."""
        started, count = time.monotonic(), most or self.task.size("train")
        with progress(f"Fitting {self.label}", count) as show:
            sources = _TrainingSources(self.task, count, self.device, show)
            with (
                torch.no_grad(),
                self._compilation.paused(),
                codec_code("fit", self.codec),
                measure_fit_effort() as effort,
            ):
                self.task.fit(self.codec, sources)
        self._fitted_steps = effort.step_count
        self._fitted_samples = effort.episode_count or sources.used
        if not self.codec.defines("loss"):
            self.state.elapsed_s = time.monotonic() - started
            self._validate()
            self._save_weights(finished=True)

    def descend(self) -> None:
        """Minimise the codec's loss, from the checkpoint if there is one."""
        stepper, checkpoint = (
            Stepper(self.loader, self.codec, self._compilation, self.device),
            checkpoint_path(self.path),
        )
        if checkpoint.exists():
            self._resume(checkpoint, stepper)
        elif self._start and self._origin:
            transfer_weights(self.codec, self._start)
            self.state.started_from = self._origin.training
            self.state.initial_weights_hash = compute_path_hash(self._start)
            self.state.inherited_sketches = _get_complete_sketches(self._origin)
        elif self.codec.defines("fit"):
            self.fit()
        with self._compilation.paused():
            self._validation.rehearse(self.codec)
            if self.plan.half_run and not self.state.step:
                self.state.initial_score = self._validation.score(self.codec)
        state, budget = self.state, self.budget
        state.budget_steps, state.budget_s = budget
        if self.plan.minutes and budget.seconds == 60 * self.plan.minutes and not state.step:
            for split in ("train", "validation"):  # Or the first codec to use the data would pay for drawing it.
                deque(prepare_split(self.task, split), maxlen=0)

        saved_at = time.monotonic()
        started = saved_at - state.elapsed_s
        with deferred_stop() as signals, progress(f"Training {self.label}", 1) as show:
            finished = bool(self.best) and state.progress() >= 1
            if not finished and state.source_hash not in (None, self._source_hash):  # Other code takes over the run.
                state.source_hash = digest([state.source_hash, self._source_hash])
            while not finished:
                before = state.progress()
                self._step(stepper)
                state.elapsed_s = time.monotonic() - started
                finished, stopping = state.progress() >= 1, bool(signals)
                show(state.progress())
                due = finished or self._validation_is_due(before)
                if due or stopping or time.monotonic() - saved_at > _CHECKPOINT_EVERY_S:
                    stepper.require_finite()
                    try:
                        improved = due and self._validate()
                    finally:
                        save_checkpoint(checkpoint, state, self.codec, stepper.optimiser, self.best, self.device)
                    saved_at = time.monotonic()
                    if improved and not finished:
                        self._save_weights(finished=False)
                if stopping and not finished:
                    say(f"{self.label}: stopped at step {state.step:,}. Go on with --resume.")
                    break
            if finished:
                self._save_weights(finished=True)

    def _resume(self, checkpoint: Path, stepper: Stepper) -> None:
        self.state, self.best = load_checkpoint(
            checkpoint, self.notes.identity, self.codec, stepper.optimiser, self.device
        )
        if self.state.inherited_sketches is None:
            self.state.inherited_sketches = self._recover_inherited_sketches()
        say(f"{self.label}: resuming from step {self.state.step:,}.")

    def _recover_inherited_sketches(self) -> bytes | None:
        """Find the sketches that a checkpoint of format 1 or 2 lacks, in the initial weights or in the run's own.

        Returns:
            The sketches, or None if the run started from a model of a user's samples and neither file has them.
        """
        started_from = self.state.started_from
        if self._origin and self._origin.training == started_from:
            return _get_complete_sketches(self._origin)
        if self.path.is_file():
            return _get_complete_sketches(read_weights(self.path)[1])
        inherits_user_data = started_from and any(stage.is_on_user_data for stage in started_from.stages)
        return None if inherits_user_data else b""

    def _step(self, stepper: Stepper) -> None:
        stepper.step(self.state.step, self.state.progress(steps_ahead=0.5))
        self.state.step += 1

    def _validation_is_due(self, before: float) -> bool:
        """Whether the last step passed a mark. A short run skips those where validating would rival training."""
        now, seen = self.state.progress(), self.state.step * self.plan.batch_size
        return any(
            before < mark <= now and seen * (1 - last / mark) >= _TRAINED_PER_VALIDATED * self._validation.samples
            for last, mark in pairwise((0, *_VALIDATE_AT))
        )

    def _validate(self) -> bool:
        """Keep the weights if they are the best so far."""
        with self._compilation.paused():
            score = self._validation.score(self.codec)
        metric, best = self.task.environment.metrics[0], self.state.best_score
        if improved := best is None or metric.sign * (score - best) > 0:
            self.state.best_score = score
            self.best = {name: value.detach().cpu().clone() for name, value in self.codec.state_dict().items()}
        say(
            f"{self.label}: step {self.state.step:,}, {self.state.elapsed_s / 60:.1f} min, "
            f"validation {metric.name} {score:.{metric.decimals}f}{' (best)' if improved else ''}"
        )
        return improved

    def _save_weights(self, finished: bool) -> None:
        steps = self.state.step or self._fitted_steps
        samples = self.state.step * self.plan.batch_size or self._fitted_samples
        notes = self.notes.weights(self.state, steps, samples, finished)
        write_weights(self.path, self.best, notes, self.plan.weights_dtype)
