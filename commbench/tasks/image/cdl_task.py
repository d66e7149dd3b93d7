"""Images over a CDL link, whose transmitter knows the channel only through a CSI codec."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from commbench.core.codec import Codec
from commbench.core.errors import CommbenchError
from commbench.core.splits import fingerprint_fault
from commbench.core.task import DataFile
from commbench.core.tensor_files import Tensors
from commbench.harness.loading import Loader
from commbench.nn.similarity import relative_error
from commbench.tasks.csi.reported import Feedback, channel_task, spread_evenly
from commbench.tasks.image.codec import ImageCodec, ImageSpec
from commbench.tasks.image.schema import CDLImageEnvironment
from commbench.tasks.image.task import ImageTask
from commbench.tasks.image.tiling import Tiling

_STATISTICS_SAMPLES = 250


class CDLImageTask(ImageTask):
    """Each use is a subcarrier, and so a block. The receiver knows the channel exactly."""

    environment: CDLImageEnvironment

    def __init__(self, environment: CDLImageEnvironment, file: DataFile | None = None) -> None:
        self._channel = channel_task(environment.channel, environment.channel_model_version)
        rx, tx, subcarriers = self._channel.spec.shape
        super().__init__(environment, file, rx, tx)
        if self.spec.channel_uses > subcarriers:
            raise CommbenchError(f"An image takes {self.spec.channel_uses:,} uses, of {subcarriers:,} subcarriers.")
        self._feedback = None
        if environment.feedback_codec not in ("none", "perfect"):
            arguments = (environment.feedback_codec, environment.feedback_bits, environment.feedback_weights)
            self._feedback = Feedback(self._channel, *arguments)

    def blocks(self, split: str) -> int:
        return self.channel_uses(split)

    def spec_for(self, codec: type[Codec]) -> ImageSpec:
        assert issubclass(codec, ImageCodec)
        if Tiling.of(self.spec.image_shape[1:], codec.tile).count > 1:
            raise CommbenchError(f"{self.environment.id} takes no codec whose tile is smaller than its images.")
        return super().spec_for(codec)

    def describe_codec(self, codec: Codec) -> dict[str, Any]:
        traits = {"feedback_bits": 0, "feedback_codec": self.environment.feedback_codec, "feedback_weights": None}
        if self._feedback and (origin := self._feedback.ends.encoder.provenance):
            traits = dict(zip(traits, (self._feedback.bits, origin.name, origin.weights_fingerprint), strict=True))
        return super().describe_codec(codec) | traits

    @property
    def inner_codecs(self) -> list[tuple[Loader, float]]:  # type: ignore[override]
        return [(self._feedback.loader, self._feedback.bits)] if self._feedback else []

    def test_set_fault(self) -> str | None:
        if self.environment.feedback_codec == "perfect":
            return "perfect knowledge has no cost in bits"
        if self._feedback and self._feedback.bits not in self._channel.environment.points:
            return "feedback_bits is not an official point of the channel's board"
        return fingerprint_fault(self, self._without_feedback)

    def _without_feedback(self, indices: Tensor) -> Tensors:
        noise = self._link_draws("test", indices)["noise"]
        return {"source": self.sources("test", indices), "h": self._channel.sources("test", indices), "noise": noise}

    def measure(self, batch: Tensors, reconstruction: Tensor, ranking_only: bool = False) -> Tensors:
        quantities = super().measure(batch, reconstruction, ranking_only)
        if self._feedback and not ranking_only:
            quantities["feedback_nmse"] = relative_error(batch["h_true"], batch["h_at_transmitter"])
        return quantities

    @cached_property
    def _long_term_channel(self) -> Tensor:
        """With no feedback: the strongest eigenvectors of the mean of HᴴH, at their mean gains. [rx, tx]"""
        rows = self._channel.sources("train", torch.arange(_STATISTICS_SAMPLES)).movedim(2, 3).flatten(0, 2)
        values, vectors = torch.linalg.eigh(rows.mH @ rows * self.spec.num_rx / len(rows))
        strongest = (vectors * values.clamp_min(0).sqrt()).flip(1)[:, : self.spec.num_rx].mH
        return torch.nn.functional.pad(strongest, (0, 0, 0, self.spec.num_rx - len(strongest)))

    def _channels(self, draws: Tensors, split: str, indices: Tensor) -> Tensors:
        batch = self._channel.batch(split, indices % self._channel.size(split))
        known = h = batch["source"]
        if self._feedback:
            known = self._feedback(batch)
        elif self.environment.feedback_codec == "none":
            known = self._long_term_channel[..., None].expand_as(h)
        used, gain = spread_evenly(h.shape[3], self.blocks(split)), self._channel.mean_power**-0.5
        h, known = (gain * part[..., used].movedim(3, 1).contiguous() for part in (h, known))
        return {"h_true": h, "h_at_transmitter": known, "h_at_receiver": h, "noise": draws["noise"]}
