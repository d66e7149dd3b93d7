"""All that is needed to go on with a training exactly where it stopped."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import nn

from commbench.core.errors import CommbenchError
from commbench.core.parsing import validate
from commbench.core.provenance import Training
from commbench.core.tensor_files import Tensors, load_tensors, raw_bytes, save_tensors
from commbench.core.weights import load_state
from commbench.harness.training.optimizers import Optimiser

_SKETCHES_KEY = "inherited sketches"


class Budget(NamedTuple):
    """One of the two."""

    steps: int | None = None
    seconds: float | None = None

    def half(self) -> "Budget":
        return Budget(self.steps and max(1, self.steps // 2), self.seconds and self.seconds / 2)


class RunState(BaseModel):
    identity: dict[str, Any]
    """What a resumed run must share with this one."""
    budget_steps: int | None = None
    budget_s: float | None = None
    step: int = 0
    elapsed_s: float = 0.0
    best_score: float | None = None
    initial_score: float | None = None
    started_from: Training | None = None
    initial_weights_hash: str | None = None
    source_hash: str | None = None
    inherited_sketches: bytes | None = Field(default=None, exclude=True)
    """Those of the weights that the run started from, stored as a tensor. None where they are unknown."""

    @property
    def budget(self) -> Budget:
        return Budget(self.budget_steps, self.budget_s)

    def progress(self, steps_ahead: float = 0) -> float:
        """The share of the budget that is spent."""
        if self.budget_s is not None:
            return self.elapsed_s / self.budget_s
        assert self.budget_steps
        return (self.step + steps_ahead) / self.budget_steps


def save_checkpoint(
    path: Path, state: RunState, model: nn.Module, optimiser: Optimiser, best: Tensors, device: torch.device
) -> None:
    random = {"cpu": torch.get_rng_state()}
    if device.type == "cuda":
        random["cuda"] = torch.cuda.get_rng_state(device)
    groups = {"model": model.state_dict(), "optimiser": optimiser.state(), "best": best, "random": random}
    tensors = {f"{group}:{name}": value for group, values in groups.items() for name, value in values.items()}
    if state.inherited_sketches is not None:
        tensors[_SKETCHES_KEY] = torch.tensor(np.frombuffer(state.inherited_sketches, np.uint8))
    save_tensors(path, tensors, state.model_dump(mode="json"))


def load_checkpoint(
    path: Path,
    identity: Callable[[dict[str, Any]], dict[str, Any]],
    model: nn.Module,
    optimiser: Optimiser,
    device: torch.device,
) -> tuple[RunState, Tensors]:
    """Restore the model, the optimiser and the random state. Returns the run's state and best weights."""
    tensors, notes = load_tensors(path)
    state = validate(RunState, notes, path)
    for key, value in identity(state.identity).items():
        if state.identity.get(key) != value:
            raise CommbenchError(
                f"{path} belongs to another run: its {key} is {state.identity.get(key)}, not {value}. "
                "Resume with the same arguments, or choose another --out."
            )
    state.identity = identity({})
    if _SKETCHES_KEY in tensors:
        state.inherited_sketches = bytes(raw_bytes(tensors.pop(_SKETCHES_KEY)))
    groups: dict[str, Tensors] = {"model": {}, "optimiser": {}, "best": {}, "random": {}}
    for key, tensor in tensors.items():
        group, _, name = key.partition(":")
        groups[group][name] = tensor
    try:
        load_state(model, groups["model"])
    except RuntimeError as error:
        raise CommbenchError(f"The model has changed since {path} was written. Choose another --out.") from error
    optimiser.load_state(groups["optimiser"])
    torch.set_rng_state(groups["random"]["cpu"])
    if device.type == "cuda" and "cuda" in groups["random"]:
        torch.cuda.set_rng_state(groups["random"]["cuda"], device)
    return state, groups["best"]


def stored_state(path: Path) -> RunState | None:
    return validate(RunState, load_tensors(path)[1], path) if path.exists() else None
