"""One step of gradient descent. Nothing in it makes the CPU wait for a GPU."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from commbench.core.codec import Codec
from commbench.core.console import say
from commbench.core.devices import has_bfloat16
from commbench.core.errors import CodecError, CommbenchError
from commbench.core.running import codec_code
from commbench.core.task import Losses
from commbench.harness.loading import Loader
from commbench.harness.training.compilation import Compilation
from commbench.harness.training.cuda_graph import Batch, GraphedStep
from commbench.harness.training.optimizers import Optimiser

_READ_LOSS_EVERY = 100


class Stepper:
    def __init__(self, loader: Loader, codec: Codec, compilation: Compilation, device: torch.device) -> None:
        if not any(parameter.requires_grad for parameter in codec.parameters()):
            raise CommbenchError(f"{loader.found.name} has a loss but no parameters to train.")
        self._task, self._plan, self._codec = loader.task, loader.plan, codec
        self._compilation, self._device = compilation, device
        self.optimiser = Optimiser(codec, loader.plan)
        self._take: Callable[[Batch], Tensor] = self._descend
        if loader.plan.cuda_graph and device.type == "cuda":
            self._take = GraphedStep(self._descend, device)
        self._batches: Losses | None = None
        self._losses: list[Tensor] = []
        self._steps = 0

    def _descend(self, loss_of_batch: Batch) -> Tensor:
        mixed = self._plan.bfloat16 and has_bfloat16(self._device)
        with codec_code("loss", self._codec):
            with torch.autocast(self._device.type, torch.bfloat16, mixed):
                loss = loss_of_batch()
            self.optimiser.step(loss)
        return loss.detach()

    @torch.enable_grad()
    def step(self, done: int, progress: float) -> None:
        """The step after `done` others, `progress` of the way through the budget."""
        self.optimiser.schedule(progress)
        if not self._codec.training:
            self._codec.train()
        size = self._plan.batch_size
        self._batches = self._batches or self._task.losses(self._codec, size, done * size, self._device)
        batch = next(self._batches)
        self._compilation.begin_step()
        try:
            loss = self._take(batch)
        except CodecError as error:
            if not self._compilation.give_up():
                raise
            loss = self._take(batch)  # A fault of the codec's own is raised again here.
            say(f"Going on without torch.compile, which failed: {str(error).splitlines()[0]}")
        self._losses.append(loss.clone())
        self._steps = done + 1
        if len(self._losses) == _READ_LOSS_EVERY or not done:
            self.require_finite()

    def require_finite(self) -> None:
        """Of the losses since they were last read."""
        losses, self._losses = torch.stack(self._losses).flatten().tolist() if self._losses else [], []
        for step, loss in enumerate(losses, self._steps - len(losses) + 1):
            if not math.isfinite(loss):
                raise CommbenchError(
                    f"The loss is {loss} at step {step:,}. Lower learning_rate in recipe.toml, or look for a "
                    "division by zero. The last checkpoint is intact."
                )
