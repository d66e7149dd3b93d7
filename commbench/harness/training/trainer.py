"""`commbench.train`: which models to train, and where they go."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from commbench.core.catalog import changed_fields, standard_id
from commbench.core.codec import Codec
from commbench.core.console import say
from commbench.core.devices import resolve_device, seeded
from commbench.core.errors import CommbenchError
from commbench.core.provenance import TrainedEnvironment
from commbench.core.recipe import Plan
from commbench.core.registry import newest_ids, standard_files
from commbench.core.task import Task
from commbench.core.weights import read_weights, store_weights
from commbench.harness.loading import Loader, Points, requested_points
from commbench.harness.tasks import TaskLike, load_task
from commbench.harness.training.checkpoints import Budget, RunState, stored_state
from commbench.harness.training.run import Run, checkpoint_path

_ROUND_SIZES = range(100_000, 1_000_001, 100_000)


def check_budget(steps: int | None, minutes: float | None, seed: int) -> dict[str, Any]:
    if steps is not None and minutes is not None:
        raise CommbenchError("Give a budget in --steps or in --minutes, not both.")
    for name, value in (("steps", steps), ("minutes", minutes)):
        if value is not None and not 0 < value < math.inf:
            raise CommbenchError(f"--{name} is {value}. It must be above zero.")
    if not 0 <= seed < 2**32:
        raise CommbenchError(f"--seed is {seed}. It must be from 0 to {2**32 - 1}.")
    return {"steps": steps, "minutes": minutes, "seed": seed}


def train(
    codec: str | type[Codec],
    env: TaskLike,
    out: str | Path,
    *,
    bits: Points = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    resume: bool = False,
    options: Mapping[str, Any] | None = None,
    device: str | None = None,
    weights: str | Path | None = None,
) -> Path:
    """Train a codec by its recipe, and return `out`, the folder to pass as `weights`.

    There is one model for each of `bits` (by default, each official point), or one for them all if
    the codec says so. `steps` is each model's budget; `minutes` is shared between them, and leaves out any half run.
    To fine-tune, `weights` is a folder to start from, or the name of a board for the codec's shipped weights.
    """
    check_budget(steps, minutes, seed)
    where = resolve_device(device)
    task, out = load_task(env), Path(out).expanduser()
    loader = Loader(codec, task, options=options)
    begun = _begun(out) if resume else None
    loader.task = task = _with_training_set(task, loader.plan.train_samples, begun)
    if begun and (size := begun.identity.get("batch size", loader.plan.batch_size)) != loader.plan.batch_size:
        say(f"The run keeps the batch size of {size} that it began with, and not the recipe's.")
        loader.plan = loader.plan.model_copy(update={"batch_size": size})
    name, codec_class = loader.found.name, loader.found.codec
    if not codec_class.defines("loss", "fit"):
        raise CommbenchError(f"{name} has nothing to train: it defines neither loss nor fit.")
    if lender := task.lender(codec_class):
        raise CommbenchError(f"{name} runs here on one part of a sample at a time. Train it with --env {lender}.")
    if weights and not codec_class.defines("loss"):
        raise CommbenchError(f"{name} is fitted in closed form, so it cannot start from --weights.")
    models: dict[Path, list[float]] = {}
    for point in loader.supported(requested_points(task, bits=bits)):
        models.setdefault(out / codec_class.weights_file(point), []).append(point)
    for path in models:
        _protect(path, resume, iterative=codec_class.defines("loss"))

    start = _start(loader, weights or loader.plan.start_from)
    for path, budget in _budgets(loader.plan, list(models), steps, minutes).items():
        checkpoint_path(path).parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(checkpoint_path(path).with_suffix(".lock")).acquire(blocking=False)
        except filelock.Timeout:
            raise CommbenchError(f"Another run is training {path}. Choose another --out.") from None
        with lock:
            _protect(path, resume, iterative=codec_class.defines("loss"))
            new_run = partial(Run, loader, models[path], seed=seed, device=where, start=start)
            with seeded(seed, where):
                _complete(whole := new_run(path=path, budget=budget))
            if loader.plan.half_run and not minutes:
                with seeded(seed, where):
                    half = new_run(path=out / "half" / path.name, budget=budget.half(), options=whole.notes.options)
                    _compare_with_half(half, path)
        say(f"The weights are in {path}.")
    return out


def _start(loader: Loader, weights: str | Path | None) -> Path | None:
    if weights is None:
        return None
    if (folder := Path(weights).expanduser()).is_dir():
        return folder
    if str(weights) not in (*standard_files(), *newest_ids()):
        raise CommbenchError(f"--weights is {weights}, which is neither a folder nor a board's name.")
    return loader.shipped_folder(standard_id(str(weights)))


def _begun(out: Path) -> RunState | None:
    """The first of the models in that folder that has a checkpoint."""
    return next(map(stored_state, sorted(checkpoint_path(out / "any").parent.glob("*.safetensors"))), None)


def _with_training_set(task: Task, samples: int | None, begun: RunState | None) -> Task:
    """With as many generated training samples as the recipe draws, unless the user has said how many.

    A run that has begun goes on with the number that an earlier recipe drew, which only its fingerprint tells.
    """
    environment = task.environment
    if samples is None or task.data or "train_samples" in changed_fields(environment):
        return task
    if "train_samples" not in environment.fields:
        raise CommbenchError(f"recipe.toml sets train_samples, but {environment.id} does not generate its samples.")
    sized = [environment.model_copy(update={"train_samples": size}) for size in (samples, *_ROUND_SIZES)]
    then = begun and begun.identity.get("environment")
    same = (own for own in (*sized, environment) if then in (own.fingerprint, TrainedEnvironment.of(own).fingerprint))
    return load_task(next(same, sized[0]))


def _budgets(plan: Plan, paths: list[Path], steps: int | None, minutes: float | None) -> dict[Path, Budget]:
    """The caller's; or else, on resuming, a model's own or that of the first which had begun; or else the recipe's."""
    if steps or minutes:
        return dict.fromkeys(paths, Budget(steps, minutes and 60 * minutes / len(paths)))
    stored = {path: state.budget for path in paths if (state := stored_state(checkpoint_path(path)))}
    recipe_steps = math.ceil(plan.samples / plan.batch_size) if plan.samples else plan.steps
    recipe = Budget(seconds=60 * plan.minutes) if plan.minutes else Budget(recipe_steps)
    return {path: stored.get(path, next(iter(stored.values()), recipe)) for path in paths}


def _complete(run: Run, most_samples: int | None = None) -> None:
    if run.codec.defines("loss"):
        run.descend()
    elif not run.path.exists():
        run.fit(most_samples)
    elif not run.notes.is_same_fit(read_weights(run.path)[1]):
        raise CommbenchError(f"{run.path} belongs to another run. Choose another --out.")


def _compare_with_half(half: Run, path: Path) -> None:
    """Train again on half the budget, which for a fit is half the samples, and note the score in the weights."""
    tensors, notes = read_weights(path)
    assert notes.training
    half.label += ", half the budget"
    _complete(half, max(1, notes.training.samples // 2))
    half_training = read_weights(half.path)[1].training
    assert half_training
    # A policy's fit sets its own budget, so its second run is no shorter and shows nothing.
    score = half_training.validation if half_training.samples < notes.training.samples else None
    training = notes.training.model_copy(update={"half_run_validation": score})
    store_weights(path, tensors, notes.model_copy(update={"training": training}))


def _protect(path: Path, resume: bool, iterative: bool) -> None:
    """Refuse to start over on top of an earlier run."""
    has_checkpoint = checkpoint_path(path).exists()
    if has_checkpoint and not resume:
        raise CommbenchError(f"{path.parent} holds an earlier run. Add --resume, or choose another --out.")
    if path.exists() and not has_checkpoint and (iterative or not resume):
        raise CommbenchError(f"{path} exists, and training would replace it. Remove it, or choose another --out.")
