"""A CSI environment's channels as another task uses them: at unit mean gain, and through a feedback codec."""

from functools import cached_property

import torch
from torch import Tensor

from commbench.core.catalog import load_environment
from commbench.core.codec import Reference
from commbench.core.devices import CPU
from commbench.core.environment import MAX_SAMPLES
from commbench.core.errors import CommbenchError
from commbench.harness.ends import Ends
from commbench.harness.loading import Loader
from commbench.tasks.csi.channel_task import CSITask
from commbench.tasks.csi.schema import CSIEnvironment


def channel_task(name: str, channel_model_version: str | None) -> CSITask:
    """With validation and test streams that go on for as long as they are needed."""
    environment = load_environment(name)
    if not isinstance(environment, CSIEnvironment):
        raise CommbenchError(f"channel = {name!r} must name a CSI environment of whole channels, such as cdl-8x2.")
    changes = {
        "validation_samples": MAX_SAMPLES,
        "test_samples": MAX_SAMPLES,
        "channel_model_version": channel_model_version or environment.channel_model_version,
    }
    return CSITask(environment.model_copy(update=changes))


def spread_evenly(subcarriers: int, count: int) -> Tensor:
    return ((torch.arange(count) + 0.5) * subcarriers / count).long()


class Feedback:
    """A CSI codec's two ends, under the rules."""

    def __init__(self, task: CSITask, codec: str, bits: int, weights: str | None = None) -> None:
        self._task, self._codec, self.bits, self._weights = task, codec, bits, weights

    @cached_property
    def loader(self) -> Loader:
        loader = Loader(self._codec, self._task, self._weights)
        if issubclass(loader.found.codec, Reference):
            raise CommbenchError(f"feedback_codec is {self._codec}, a reference row. Choose a codec.")
        return loader

    @cached_property
    def ends(self) -> Ends:
        return Ends(self._task, self.loader.by_point([self.bits])[self.bits], CPU)

    def __call__(self, batch: dict[str, Tensor]) -> Tensor:
        """What the base station makes of a batch of the channel task."""
        with torch.autocast("cpu", enabled=False):
            return self.ends.cross(self._task.at_point(batch, self.bits))[2]
