"""What a run says of itself in its checkpoint and its weights file."""

from functools import cached_property
from typing import Any

import torch

from commbench.core.catalog import load_environment
from commbench.core.console import say
from commbench.core.parsing import digest
from commbench.core.provenance import TrainedEnvironment, Training, WeightsNotes
from commbench.core.splits import split_fingerprint
from commbench.data.sketches import packed
from commbench.harness.loading import Loader
from commbench.harness.training.checkpoints import RunState

_OPTIMISER = {"batch_size", "optimizer", "learning_rate", "weight_decay", "warmup", "gradient_clip", "bfloat16"}


def _options(loader: Loader, start: WeightsNotes | None, resumed: RunState | None) -> dict[str, Any]:
    """The recipe's, for a new model. One that is resumed or fine-tuned keeps its own, though the recipe has changed."""
    plan = loader.plan
    if resumed:
        own = dict(resumed.identity.get("options", {}))
        if changed := [
            name for name, value in plan.options.items() if own.get(name) != value and name not in loader.options
        ]:
            say(f"The run keeps the {', '.join(changed)} that it began with, and not the recipe's.")
        return own | loader.options
    if start is None:
        return plan.options | loader.options
    origin = (loader.found.recipe.plan(load_environment(plan.start_from)) if plan.start_from else plan).options
    if start.options == origin:
        return plan.options | loader.options
    for_this_board = {name: value for name, value in plan.options.items() if origin.get(name) != value}
    return start.options | for_this_board | loader.options


class RunNotes:
    def __init__(
        self, loader: Loader, seed: int, device: torch.device, start: WeightsNotes | None, resumed: RunState | None
    ) -> None:
        self._loader, self._task, self._seed, self._device = loader, loader.task, seed, device
        self.options = _options(loader, start, resumed)

    @property
    def _data(self) -> str:
        return f"{self._task.size('train'):,} samples of {self._task.training_data}"

    def identity(self, stored: dict[str, Any] | None = None) -> dict[str, Any]:
        """What a resumed run must share. A checkpoint from before 0.3 knows its data only by name."""
        task, settings = self._task, self._loader.plan
        values = {
            "codec": self._loader.found.codec.__name__,
            "options": self.options,
            "optimizer": settings.optimizer,
            "batch size": settings.batch_size,
            "seed": self._seed,
        }
        if stored and "data" in stored:
            values |= {"environment": task.environment.fingerprint, "data": self._data}
        else:
            values |= {"environment": TrainedEnvironment.of(task.environment).fingerprint}
            values |= {"fingerprint of the samples": split_fingerprint(task, "train")}
        return dict(RunState(identity=values).model_dump(mode="json")["identity"])

    def is_same_fit(self, notes: WeightsNotes) -> bool:
        then, now = notes.training, self.identity()
        if then is None or (notes.codec_class, notes.options) != (now["codec"], now["options"]):
            return False
        if then.environment is None:  # From before 0.3.
            return then.env == self._task.environment.id and then.data in (self._data, "none")
        return (then.environment.fingerprint, then.data_fingerprint) == (
            now["environment"],
            split_fingerprint(self._task, "train"),
        )

    @cached_property
    def _sketches(self) -> bytes:
        """Of the user's own samples, those that chose the weights included."""
        own = self._task.content("train") is not None
        return b"".join(packed(self._task.sketch(split)) for split in ("train", "validation") if own)

    def _join_sketches(self, inherited_sketches: bytes) -> bytes:
        # A fine-tune on the same file would otherwise store each sample twice.
        return inherited_sketches if self._sketches in inherited_sketches else inherited_sketches + self._sketches

    def weights(self, state: RunState, steps: int, samples: int, finished: bool) -> WeightsNotes:
        task, on_gpu = self._task, self._device.type == "cuda"
        budget = {"steps": state.budget_steps, "seconds": state.budget_s}
        training = Training(
            env=task.environment.id,
            data=self._data if samples else "none",
            steps=steps,
            samples=samples,
            minutes=round(state.elapsed_s / 60, 2),
            device=torch.cuda.get_device_name(self._device) if on_gpu else f"cpu × {torch.get_num_threads()}",
            seed=self._seed,
            finished=finished,
            started_from=state.started_from,
            environment=TrainedEnvironment.of(task.environment),
            data_fingerprint=split_fingerprint(task, "train"),
            settings=self._loader.plan.model_dump(include=_OPTIMISER) | budget if state.step else {},
            validation=state.best_score,
            initial_validation=state.initial_score,
            source_hash=state.source_hash,
            options_hash=digest([state.identity["codec"], state.identity["options"]]),
            initial_weights_hash=state.initial_weights_hash,
        )
        return WeightsNotes(
            codec_class=self._loader.found.codec.__name__,
            options=self.options,
            training=training,
            **task.notes,
            has_missing_sketches=state.inherited_sketches is None,
            sketches=self._join_sketches(state.inherited_sketches or b""),
        )
