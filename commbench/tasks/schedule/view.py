"""CSI scheduling as a multi-step Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces

from commbench.core.tensor_files import Tensors
from commbench.gym.episodes import Episodes
from commbench.gym.views import BatchedEnv, SingleEnv
from commbench.harness.tasks import TaskLike
from commbench.tasks.image.schema import SNR_RANGE_DB
from commbench.tasks.schedule.codec import SchedulePolicy
from commbench.tasks.schedule.episodes import OBSERVED, SNR_UNIT_DB, Play
from commbench.tasks.schedule.task import ScheduleTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED_QUANTITIES = ("spectral_efficiency_perfect", "spectral_efficiency", "bits")


class ScheduleEpisodes(Episodes):
    task_type = ScheduleTask
    repeats = False
    default_env = "csi-schedule"
    task: ScheduleTask
    _play: Play
    _history: np.ndarray
    """[episode, quantity, slot]: each of `_PLOTTED_QUANTITIES`, and NaN for the slots still to come."""
    _step_counts: np.ndarray

    def __init__(self, env: TaskLike | None = None, split: str = "train", bits: int | None = None) -> None:
        super().__init__(env, split)
        self._budget = self.task.environment.check_point(self.task.environment.points[-1] if bits is None else bits)
        low, high = np.zeros(len(OBSERVED), np.float32), np.ones(len(OBSERVED), np.float32)
        low[OBSERVED.index("snr")], high[OBSERVED.index("snr")] = np.divide(SNR_RANGE_DB, SNR_UNIT_DB)
        self.observation_space = spaces.Box(low, high)
        self.action_space = spaces.Discrete(1 + len(self.task.spec.report_bits))

    @property
    def over(self) -> np.ndarray:
        return self._play.over

    def _began(self, rows: np.ndarray) -> None:
        play = Play(self.task.spec, self._budget, self._batch["source"])
        if rows.all():
            self._history = np.empty((len(rows), len(_PLOTTED_QUANTITIES), self.task.spec.slots))
            self._step_counts = np.empty(len(rows), np.int64)
        else:
            play.carry_on(self._play, ~rows)
        self._history[rows] = np.nan
        self._step_counts[rows] = 0
        self._play = play

    def observations(self) -> np.ndarray:
        return self._play.observe()

    def _step(self, actions: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        active_rows = np.flatnonzero(~self.over)
        info = self._play.step(self.task.checked_actions(actions, len(actions)))
        quantities = np.stack([info[name] for name in _PLOTTED_QUANTITIES], 1)
        self._history[active_rows, :, self._step_counts[active_rows]] = quantities[active_rows]
        self._step_counts[active_rows] += 1
        return info.pop("reward"), info

    def get_frame_state(self, rewards: np.ndarray | None) -> Tensors:
        """Return each episode's history in place of its source, which is a lookup table."""
        state = super().get_frame_state(rewards)
        del state["source"]
        return state | {"history": torch.from_numpy(self._history)}

    def draw_frame(self, figure: "Figure", state: Tensors) -> None:
        """Plot the spectral efficiency with the true and with the reported channel, above each report's size."""
        perfect_rates, achieved_rates, bits = state["history"].numpy()
        slots = np.arange(1, len(bits) + 1)
        rate_axes, bits_axes = figure.subplots(2, 1, sharex=True, height_ratios=(3, 1))
        rate_axes.plot(slots, perfect_rates, marker=".", label="Beam from the true channel")
        rate_axes.plot(slots, achieved_rates, marker=".", label="Beam from the latest report")
        rate_axes.set(ylabel="bit/s/Hz", xlim=(0.5, len(slots) + 0.5))
        rate_axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        bits_axes.bar(slots, np.nan_to_num(bits), color="C1")
        bits_axes.set(xlabel="Slot", ylabel="Report bits", ylim=(0, 1.1 * max(self.task.spec.report_bits)))
        bits_axes.set_title(f"{np.nansum(bits):.0f} of {self._budget} bits spent", loc="right")

    @staticmethod
    def act(policy: SchedulePolicy, observation: np.ndarray) -> np.ndarray:
        observations = torch.tensor(observation, dtype=torch.float32).reshape(-1, len(OBSERVED))
        actions: Any = policy.act(observations).long().reshape(observation.shape[:-1]).numpy()
        return actions[()]


class CSIScheduleEnv(SingleEnv):
    """An episode is many slots of an ageing channel.

    Observation: the held report's age and mismatch, the SNR, and the budget and the slots that are left.
    Action: 0 to skip, or n to report at the nth rate. Reward: the slot's spectral efficiency, less a price per bit.
    Arguments: `env`, `split` and `bits`, the episode's budget.
    """

    episodes_type = ScheduleEpisodes


class CSIScheduleVectorEnv(BatchedEnv):
    """`num_envs` episodes of `CSIScheduleEnv` in one batch."""

    episodes_type = ScheduleEpisodes
