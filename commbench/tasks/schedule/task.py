"""CSI scheduling: the channel ages, and a policy chooses when to report and at what rate."""

from collections import deque
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from commbench.core.devices import seeded_generator
from commbench.core.errors import CommbenchError, RuleViolation
from commbench.core.payload import PayloadTask
from commbench.core.running import codec_code
from commbench.core.task import DataFile
from commbench.core.tensor_files import Tensors
from commbench.data.streams import Streams
from commbench.tasks.csi.channels import frequency_response, subcarrier_frequencies
from commbench.tasks.csi.reported import Feedback, channel_task, spread_evenly
from commbench.tasks.schedule.codec import SchedulePolicy, ScheduleSpec
from commbench.tasks.schedule.episodes import Play, episode_table
from commbench.tasks.schedule.schema import ScheduleEnvironment

_CHUNK, _SCORED_SUBCARRIERS = 10, 52


class ScheduleTask(PayloadTask):
    """A sample is an episode. The message is the policy's actions, which the scorer plays again."""

    codec_type = SchedulePolicy
    source_name = "episodes"
    environment: ScheduleEnvironment
    spec: ScheduleSpec

    def __init__(self, environment: ScheduleEnvironment, file: DataFile | None = None) -> None:
        super().__init__(environment)
        if file is not None:
            raise CommbenchError(f"{environment.id} draws its own episodes, so it takes no --data.")
        self.spec = ScheduleSpec(environment.slots, environment.report_bits, environment.bit_price)
        self._channel = channel_task(environment.channel, environment.channel_model_version)
        link = self._channel.environment.downlink
        if len(link.profile) != 1 or len(link.delay_spread_ns) != 1 or link.orientations != "fixed":
            raise CommbenchError(f"channel = {environment.channel!r} must be one fixed CDL profile.")
        for name in ("estimation_snr_db", "bit_error_rate", "unit_power"):
            if getattr(self._channel.environment, name) != type(self._channel.environment).model_fields[name].default:
                raise CommbenchError(f"channel = {environment.channel!r} sets {name}, which a schedule does not model.")
        self._reports = [Feedback(self._channel, environment.feedback_codec, bits) for bits in environment.report_bits]

    @cached_property
    def _streams(self) -> Streams:
        environment = self.environment
        drawn = environment.model_dump(include={"speed_kmh", "snr_db", "slots", "slot_spacing_ms", "report_bits"})
        origins = (report.ends.encoder.provenance for report in self._reports)
        codecs = [origin.content_hash.model_dump() for origin in origins if origin and origin.content_hash]
        identity = ["schedule", drawn, self._channel.environment.fingerprint, codecs]
        return Streams(identity, environment.seed, _CHUNK, self._draw_chunk)

    def _draw_chunk(self, count: int, seed: int) -> Tensors:
        from commbench.phy.paths import draw_ageing_paths

        environment, link = self.environment, self._channel.environment.downlink
        times = (environment.slots + 1, 1e3 / environment.slot_spacing_ms)
        gains, delays_s = draw_ageing_paths(link, environment.speed_kmh, *times, count, seed)
        frequencies_hz = subcarrier_frequencies(link.subcarriers, link.subcarrier_spacing_khz * 1e3)
        snr_db = torch.empty(count).uniform_(*environment.snr_db, generator=seeded_generator(seed))
        used, tables = spread_evenly(link.subcarriers, min(_SCORED_SUBCARRIERS, link.subcarriers)), []
        for own_gains, own_snr_db in zip(gains, snr_db.tolist(), strict=True):
            h = frequency_response(own_gains, delays_s[:1], frequencies_hz)
            batch = {"source": h, "key": torch.arange(len(h))}
            reports = torch.stack([report(batch)[..., used] for report in self._reports], 1)
            tables.append(episode_table(h[..., used] * self._channel.mean_power**-0.5, reports, own_snr_db))
        return {"episodes": torch.stack(tables)}

    def sample_values(self, split: str) -> int:
        return 2 + self.spec.slots + 2 * (self.spec.slots + 1) ** 2 * len(self.spec.report_bits)

    def size(self, split: str) -> int:
        return int(getattr(self.environment, f"{split}_samples"))

    def read(self, split: str, indices: Tensor) -> Tensor:
        return self._streams.take(split, indices)["episodes"]

    def fit(self, codec: Any, batches: Iterable[Any]) -> None:
        """A policy learns by playing, so it is given this task."""
        deque(batches, maxlen=0)
        codec.fit(self)

    def play(self, policy: SchedulePolicy, episodes: Tensor, budget: int) -> tuple[Tensor, Tensors]:
        """A policy's actions [episode, slot], and each episode's mean reward and spectral efficiency, and its bits."""
        play, actions, results = Play(self.spec, budget, episodes), [], []
        while not play.over.all():
            with codec_code("act", policy):
                chosen = policy.act(torch.from_numpy(play.observe()).to(episodes.device))
            actions.append(self.checked_actions(chosen, len(episodes)))
            results.append(play.step(actions[-1]))
        return torch.from_numpy(np.stack(actions, 1)).to(episodes.device), _totals(results)

    def checked_actions(self, actions: Any, count: int) -> np.ndarray:
        actions, most = (
            np.array(actions.tolist() if isinstance(actions, Tensor) else actions),
            len(self.spec.report_bits),
        )
        if actions.shape != (count,) or actions.dtype.kind not in "iub" or actions.min() < 0 or actions.max() > most:
            raise RuleViolation(1, f"each of the {count} episodes needs one action, a whole number from 0 to {most}.")
        return actions.astype(np.int64)

    def send(self, codec: Any, batch: Tensors) -> tuple[Tensors, Tensors]:
        return {"actions": self.play(codec, batch["source"], int(batch["budget"][0]))[0]}, {}

    def receive(self, codec: Any, message: Tensors) -> Tensor:
        return message["actions"]

    def measure(self, batch: Tensors, output: Tensor, ranking_only: bool = False) -> Tensors:
        play = Play(self.spec, int(batch["budget"][0]), batch["source"])
        return _totals([play.step(actions) for actions in output.T.cpu().numpy()])

    def describe_point(self, point: float, means: Mapping[str, float]) -> dict[str, float | None]:
        return {"mean_bits": means["bits"]}


def _totals(steps: list[dict[str, np.ndarray]]) -> Tensors:
    sums = {name: torch.from_numpy(np.sum([step[name] for step in steps], 0)) for name in steps[0]}
    return {name: total if name == "bits" else total / len(steps) for name, total in sums.items()}
