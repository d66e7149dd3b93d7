"""Feedback with memory as a Gymnasium environment: an episode is one user, and a step is one report."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from commbench.core.errors import CommbenchError
from commbench.core.tensor_files import Tensors
from commbench.gym.episodes import DecodedEpisodes, as_complex, as_pairs, complex_box
from commbench.gym.payload import as_payload
from commbench.gym.views import BatchedEnv, SingleEnv
from commbench.tasks.csi.plotting import draw_power_maps
from commbench.tasks.temporal.codec import TemporalCodec
from commbench.tasks.temporal.ends import decode_report, encode_report
from commbench.tasks.temporal.task import TemporalTask, report_sgcs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Cohorts:
    """One end's states. A state is opaque, so the users who began together keep one between them."""

    def __init__(self) -> None:
        self._cohorts: list[tuple[Tensor, Tensor, Any]] = []  # Its rows, which of them are still its own, its state

    def step(self, fresh: Tensor, run: Callable[[Tensor, Any], tuple[Tensor, Any]]) -> Tensor:
        """`run(rows, state)` gives those rows' results and their next state. The rows in `fresh` begin anew."""
        cohorts = [] if fresh.all() else [(rows, own & ~fresh[rows], state) for rows, own, state in self._cohorts]
        cohorts.append((begun := fresh.nonzero()[:, 0], torch.ones(len(begun), dtype=torch.bool), None))
        if sum(int(own.sum()) for _, own, _ in cohorts) != len(fresh):
            raise CommbenchError("A codec with memory must see every report of an episode, from the first.")
        self._cohorts, places, results = [], [], []
        for rows, own, state in cohorts:
            if own.any():
                result, state = run(rows, state)
                self._cohorts.append((rows, own, state))
                places.append(rows[own])
                results.append(result[own])
        return torch.cat(results)[torch.cat(places).argsort()]


class TemporalEpisodes(DecodedEpisodes):
    task_type = TemporalTask
    default_env = "uma-temporal-32x4"
    repeats = False
    task: TemporalTask
    codec: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reports, self._done, self._decoders = self.task.environment.reports, np.zeros(0, np.int64), Cohorts()
        parts = {"h": complex_box(self.task.spec.shape), "report": spaces.Discrete(self._reports + 1)}
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.MultiBinary(self.codec.bits)

    @property
    def over(self) -> np.ndarray:
        return self._done >= self._reports

    def _draw(self, indices: Tensor, random: np.random.Generator) -> Tensors:
        return self.task.at_point(self.task.batch(self.split, indices), self.codec.bits)

    def _began(self, rows: np.ndarray) -> None:
        self._done = np.zeros(len(rows), np.int64) if rows.all() else np.where(rows, 0, self._done)

    @property
    def _now(self) -> tuple[Tensor, Tensor]:
        return torch.arange(len(self._done)), torch.from_numpy(self._done.clip(max=self._reports - 1))

    def observations(self) -> dict[str, np.ndarray]:
        h = self._batch.get("estimate", self._batch["source"])[self._now]
        return {"h": as_pairs(h[:, None]), "report": self._done.copy()}

    @torch.no_grad()
    def _step(self, actions: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        batch, now, shape = self._batch, self._now, self.task.spec.shape
        payload, received = self.task.cross(batch, now, as_payload(actions), batch["budget"]), batch["received"][now]
        h = self._decoders.step(
            torch.from_numpy(self._done == 0),
            lambda rows, state: decode_report(self.codec, payload[rows], received[rows], state, shape),
        )
        self._reconstruction = h
        sgcs = report_sgcs(batch["source"][now][:, None], h)[:, 0].double().numpy()
        self._done = (self._done + 1).clip(max=self._reports)
        return sgcs, {"sgcs": sgcs.copy(), "received": received.numpy()}

    def get_frame_state(self, rewards: np.ndarray | None) -> Tensors:
        """Return the latest report that was sent, or the first before any step."""
        report_indices = torch.from_numpy(self._done - 1).clamp_min(0)
        sources = self._batch["source"][torch.arange(len(report_indices)), report_indices]
        return super().get_frame_state(rewards) | {"source": sources[:, None]}

    def draw_frame(self, figure: "Figure", state: Tensors) -> None:
        draw_power_maps(figure, state, self.task.spec)

    @staticmethod
    def act(codec: Any, observation: Mapping[str, Any]) -> np.ndarray:
        """The encoder's state stays with the agent, and begins anew where `report` is 0."""
        h, numbers = as_complex(observation["h"]).reshape(-1, *codec.spec.shape), np.asarray(observation["report"])

        def encode(rows: Tensor, state: Any) -> tuple[Tensor, Any]:
            payload, _, state = encode_report(codec, h[rows], codec.bits, state)
            return payload, state

        fresh = torch.from_numpy(numbers.reshape(-1) == 0) | (not isinstance(codec, TemporalCodec))
        # Stored on the agent's private codec, so that a deep copy of the agent includes it.
        encoder_states = vars(codec).setdefault("_commbench_encoder_states", Cohorts())
        payloads = encoder_states.step(fresh, encode)
        return payloads.reshape(*numbers.shape, -1).to(torch.int8).numpy()


class TemporalFeedbackEnv(SingleEnv):
    """One user an episode, and one report a step.

    Observation: `h`, float32 [1, tx, subband, real and imaginary], and `report`, how many have been sent.
    Action: the payload bits, which `codec`'s decoder reads with its own memory. Reward: that report's SGCS.
    Arguments: `env`, `codec`, `split`, `weights`, `options` and `bits`.
    """

    episodes_type = TemporalEpisodes


class TemporalFeedbackVectorEnv(BatchedEnv):
    """`num_envs` episodes of `TemporalFeedbackEnv` in one batch."""

    episodes_type = TemporalEpisodes
