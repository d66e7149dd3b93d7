"""A user's reports cross one at a time, and each end keeps its own state between them."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from commbench.core.codec import Codec
from commbench.core.payload import PayloadTask
from commbench.core.splits import source_batches
from commbench.core.task import DataFile, Losses
from commbench.core.tensor_files import Tensors
from commbench.data.sketches import channel_sketches
from commbench.nn.similarity import squared_cosine
from commbench.tasks.csi.codec import CSICodec, CSISpec
from commbench.tasks.csi.metrics import at_unit_peak
from commbench.tasks.csi.task import FeedbackTask
from commbench.tasks.csi.vector_files import VectorFormat
from commbench.tasks.temporal.codec import TemporalCodec, TemporalSpec
from commbench.tasks.temporal.ends import decode_report, encode_report
from commbench.tasks.temporal.schema import TemporalEnvironment
from commbench.tasks.temporal.sources import SequenceFile, Sequences


def report_sgcs(h: Tensor, reconstruction: Tensor) -> Tensor:
    """[batch, report]"""
    scaled = at_unit_peak(reconstruction.flatten(0, 1)[:, None]).view(h.shape)
    return squared_cosine(h, scaled, 2).mean(2)


class TemporalTask(FeedbackTask):
    codec_type = TemporalCodec  # type: ignore[assignment]
    part_codec_types = (CSICodec,)
    environment: TemporalEnvironment
    spec: TemporalSpec

    def _open(self) -> tuple[TemporalSpec, Sequences]:
        own = self.environment
        times = {"interval_ms": own.interval_ms, "report_loss": own.report_loss}
        shape = (1, own.channel_shape[1], own.subbands)
        return TemporalSpec(shape, own.subbands, own.ports, "eigenvectors", **times), Sequences(own)

    def _read_file(self, file: DataFile) -> SequenceFile:
        return SequenceFile(file, VectorFormat(self.spec, self.environment), self.environment.reports)

    def sketch(self, split: str, samples: int | None = None) -> Iterator[np.ndarray]:
        return (channel_sketches(h[:, :1])[:, None] for h in source_batches(self, split, samples))

    def sample_values(self, split: str) -> int:
        """Codecs work on one report at a time, so a batch need not shrink with a sequence's length."""
        return super().sample_values(split) * min(self.environment.reports, 12)

    def batch(self, split: str, indices: Tensor) -> Tensors:
        batch = super().batch(split, indices)
        return batch | {"indoor": self._source.indoor(split, indices)} if isinstance(self._source, Sequences) else batch

    def spec_for(self, codec: type[Codec]) -> CSISpec:
        spec = self.spec
        return (
            spec if issubclass(codec, TemporalCodec) else CSISpec(spec.shape, spec.delay_taps, spec.ports, spec.source)
        )

    def losses(self, codec: Any, size: int, seen: int, device: torch.device) -> Losses:
        for done in itertools.count(seen, size):
            yield partial(codec.loss, self._training_inputs(self._training_rows(size, done), device))

    def at_point(self, batch: Tensors, point: float) -> Tensors:
        batch, own = PayloadTask.at_point(self, batch, point), self.environment
        batch["received"] = torch.ones(batch["source"].shape[:2], dtype=torch.bool)
        if own.report_loss:
            batch["received"] = self._uniform(batch, "lost reports", own.reports) >= own.report_loss
        if own.bit_error_rate:
            batch["flips"] = self._uniform(batch, "bit errors", own.reports, int(point)) < own.bit_error_rate
        return batch

    def remove_link_errors(self, batch: Tensors) -> Tensors:
        """Return a batch from `at_point` for a feedback link that also loses no report."""
        return super().remove_link_errors(batch) | {"received": torch.ones_like(batch["received"])}

    @property
    def has_link_errors(self) -> bool:
        """Whether bits may be flipped or reports lost."""
        return super().has_link_errors or self.environment.report_loss > 0

    def cross(self, batch: Tensors, report: Any, payload: Tensor, lengths: Tensor) -> Tensor:
        """A payload after the link. `report` picks its draws from the batch's [user, report] tensors."""
        flips = {"flips": batch["flips"][report]} if "flips" in batch else {}
        return self.message(flips, payload, lengths)["payload"] & batch["received"][report][:, None]

    def send(self, codec: Any, batch: Tensors) -> tuple[Tensors, Tensors]:
        payloads, sent, state = [], [], None
        for number, h in enumerate(batch.get("estimate", batch["source"]).split(1, 1)):
            payload, lengths, state = encode_report(codec, h, int(batch["budget"][0]), state)
            payloads.append(self.cross(batch, (slice(None), number), payload, lengths))
            sent.append(lengths)
        message = {"payload": torch.stack(payloads, 1), "received": batch["received"]}
        return message, {"bits": torch.stack(sent).double().mean(0)}

    def receive(self, codec: Any, message: Tensors) -> Tensor:
        reports, state = [], None
        for payload, received in zip(message["payload"].unbind(1), message["received"].unbind(1), strict=True):
            h, state = decode_report(codec, payload, received, state, self.spec.shape)
            reports.append(h)
        return torch.cat(reports, 1)

    def measure(self, batch: Tensors, reconstruction: Tensor, ranking_only: bool = False) -> Tensors:
        each = report_sgcs(batch["source"], reconstruction)
        quantities = {"sgcs": (mean := each.mean(1))}
        if "indoor" in batch:
            quantities["sgcs_indoor"] = mean.where(batch["indoor"], torch.nan)
            quantities["sgcs_outdoor"] = mean.where(~batch["indoor"], torch.nan)
        return quantities | {"sgcs_first": each[:, 0], "sgcs_last": each[:, -1]}
