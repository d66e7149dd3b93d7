"""What the CSI tasks share: a sample goes in, at most so many bits cross, and the sample comes out."""

import copy
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from commbench.core.console import say
from commbench.core.devices import seeded_generator, send_ahead
from commbench.core.errors import CommbenchError
from commbench.core.payload import PayloadTask
from commbench.core.provenance import WeightsNotes
from commbench.core.running import codec_code
from commbench.core.splits import SPLITS, check_batch, fingerprint_fault, source_batches
from commbench.core.task import DataFile, Losses, Task, checked_output
from commbench.core.tensor_files import Tensors
from commbench.data.layouts import DEFAULT_PORTS, is_default_port_order
from commbench.data.sketches import CHANNEL_TOLERANCE, channel_sketches
from commbench.nn.similarity import power
from commbench.tasks.csi.channel_files import ChannelFile, ChannelFormat
from commbench.tasks.csi.channels import CHUNK_SIZE, ChannelSource, GeneratedSource, find_present_layers, unit_columns
from commbench.tasks.csi.codec import CSICodec, CSISpec
from commbench.tasks.csi.prepared import PreparedSamples
from commbench.tasks.csi.schema import FeedbackEnvironment


class FeedbackTask(PayloadTask):
    codec_type = CSICodec
    source_name = "h"
    sketch_tolerance = CHANNEL_TOLERANCE
    environment: FeedbackEnvironment
    spec: CSISpec

    def __init__(self, environment: Any, file: DataFile | None = None) -> None:
        super().__init__(environment, file)
        self.spec, self._own_source = self._open()
        self._source: ChannelSource = self._own_source
        self.draws_afresh = file is None and isinstance(self._source, GeneratedSource)
        if file is not None:
            read = self._source = self._read_file(file)
            self.places, self.training_data = read.places, file.path.name
            self.data = {"file": file.path.name, "layout": read.layout, "blocked": read.blocked, "ports": read.ports}
            self.notes = {"ports": read.ports}
            if file.keep_gains and self.spec.source == "eigenvectors":
                raise CommbenchError("--keep-gains is for channels. Eigenvectors have no gain.")
            if file.keep_gains:
                self._scale(math.sqrt(self.mean_power / read.powers.mean()))
            elif self.spec.source != "eigenvectors":
                read.gains *= math.sqrt(self.mean_power)
            blocked = f" {read.blocked:,} of its samples are all zeros, and are left out." if read.blocked else ""
            assumed = "" if file.ports else f" Its port order is assumed to be {read.ports}, which --ports changes."
            say(f"Read {file.path} as {read.layout}.{assumed}{blocked}")

    def _scale(self, scale: float) -> None:
        assert isinstance(self._source, ChannelFile) and self.data
        self._source = copy.copy(self._source)
        self.notes = {**self.notes, "scale": scale}
        self.data = self.data | {"scale": scale}
        self._source.scale_by(scale)

    def suited_to(self, notes: WeightsNotes) -> Task:
        self._require_known_port_order(notes)
        if not notes.scale or "scale" not in self.notes or notes.scale == self.notes["scale"]:
            return self
        task = object.__new__(type(self))
        vars(task).update(vars(self))
        task._scale(notes.scale)
        return task

    def _require_known_port_order(self, notes: WeightsNotes) -> None:
        """Refuse to assume the default port order for a file if the weights' training file had another."""
        if self.file is None or self.file.ports or notes.ports is None:
            return
        if not is_default_port_order(notes.ports, self.spec.ports):
            raise CommbenchError(
                f"These weights were trained on a file read with --ports {notes.ports}, and the port order of "
                f"{self.file.path} was not given. Say --ports {notes.ports} if it has the training file's order, or "
                f"--ports {DEFAULT_PORTS} if it has the default one."
            )

    def content(self, split: str) -> str | None:
        return self._source.fingerprint if isinstance(self._source, ChannelFile) else None

    def sketch(self, split: str, samples: int | None = None) -> Iterator[np.ndarray]:
        return (channel_sketches(h)[:, None] for h in source_batches(self, split, samples))

    @abstractmethod
    def _open(self) -> tuple[CSISpec, ChannelSource]: ...

    def _read_file(self, file: DataFile) -> ChannelFile:
        return ChannelFile(file, ChannelFormat(self.spec))

    def _power_samples(self) -> int:
        """How many samples it takes to measure the mean power."""
        return 1

    @cached_property
    def mean_power(self) -> float:
        """The environment's mean |h|², over its first training samples."""
        count = self._power_samples()
        total = sum(float(power(self._own_source.take("train", rows)).sum()) for rows in torch.arange(count).split(50))
        return float(f"{total / count / math.prod(self.spec.shape):.5g}")

    def sample_values(self, split: str) -> int:
        return 2 * math.prod(self.spec.shape)

    def size(self, split: str) -> int:
        return self._source.size(split)

    def read(self, split: str, indices: Tensor) -> Tensor:
        return self._source.take(split, indices)

    def batch(self, split: str, indices: Tensor) -> Tensors:
        h, snr_db = self.sources(split, indices), self.environment.estimation_snr_db
        batch = {"source": h, "key": indices * len(SPLITS) + SPLITS.index(split)}
        if snr_db is not None:
            noise = [torch.randn(h.shape[1:], dtype=h.dtype, generator=own) for own in self._generators(batch, "noise")]
            noise_power = power(h).mean((1, 2, 3), keepdim=True) * 10 ** (-snr_db / 10)
            if self.spec.source == "eigenvectors":
                batch["estimate"] = _add_vector_noise(h, torch.stack(noise), noise_power)
            else:
                batch["estimate"] = h + noise_power.sqrt() * torch.stack(noise)
        return batch

    def test_set_fault(self) -> str | None:
        return fingerprint_fault(self, partial(Task.batch, self, "test"))

    def _generators(self, batch: Tensors, purpose: str) -> list[torch.Generator]:
        """One for each sample, so that its impairments depend on its index alone."""
        return [seeded_generator([self.environment.seed, purpose, key]) for key in batch["key"].tolist()]

    def _uniform(self, batch: Tensors, purpose: str, *shape: int) -> Tensor:
        return torch.stack([torch.rand(shape, generator=own) for own in self._generators(batch, purpose)])

    def _training_inputs(self, indices: Tensor, device: torch.device) -> Tensor:
        batch = self.batch("train", indices)
        return send_ahead(batch.get("estimate", batch["source"]), device)

    def losses(self, codec: Any, size: int, seen: int, device: torch.device) -> Losses:
        inputs = partial(self._training_inputs, device=device)
        prepared = PreparedSamples(codec, inputs, self.size("train")) if codec.trains_on_prepared() else None
        for done in itertools.count(seen, size):
            indices = self._training_rows(size, done)
            yield (
                partial(codec.prepared_loss, prepared.take(indices))
                if prepared
                else partial(codec.loss, inputs(indices))
            )

    def _training_rows(self, size: int, seen: int) -> Tensor:
        """A generated set grows with the run, so that a short one draws little more than it uses."""
        reach = min(CHUNK_SIZE + 2 * seen, self.size("train")) if self.draws_afresh else self.size("train")
        return torch.randint(reach, (size,))

    def draw(self, count: int, seed: int = 0) -> Tensor:
        if isinstance(self._source, GeneratedSource):
            return self._source.draw(check_batch(self, "count", count), int(seed))
        return super().draw(count, seed)

    def at_point(self, batch: Tensors, point: float) -> Tensors:
        batch = super().at_point(batch, point)
        if rate := self.environment.bit_error_rate:
            batch["flips"] = self._uniform(batch, "bit errors", int(point)) < rate
        return batch

    def remove_link_errors(self, batch: Tensors) -> Tensors:
        """Return a batch from `at_point` for a feedback link that delivers every bit unchanged."""
        return {name: values for name, values in batch.items() if name != "flips"}

    @property
    def has_link_errors(self) -> bool:
        """Whether the decoder may receive other bits than the encoder sent."""
        return self.environment.bit_error_rate > 0

    def message(self, batch: Tensors, payload: Tensor, lengths: Tensor) -> Tensors:
        """The payload after the feedback link, whose errors fall only on bits that were sent."""
        if "flips" in batch:
            sent = torch.arange(payload.shape[1], device=payload.device) < lengths.to(payload.device)[:, None]
            payload = payload ^ (batch["flips"] & sent)
        return {"payload": payload}

    def receive(self, codec: CSICodec, message: Tensors) -> Tensor:
        return decode_payload(codec, message["payload"], self.spec.shape)


def _add_vector_noise(vectors: Tensor, noise: Tensor, noise_power: Tensor) -> Tensor:
    """Return noisy unit vectors. An absent layer stays all zeros, and does not lower the noise on the others."""
    is_present = find_present_layers(vectors)[:, :, None]
    present_share = is_present.float().mean((1, 2, 3), keepdim=True)
    noisy = vectors + (noise_power / present_share).sqrt() * noise
    return torch.where(is_present, unit_columns(noisy), 0)


def decode_payload(codec: CSICodec, payload: Tensor, shape: tuple[int, ...]) -> Tensor:
    with codec_code("decode", codec):
        h = codec.decode(payload.clone())
    return checked_output(h, "decode", (len(payload), *shape), torch.complex64, rule=4).to(payload.device)
