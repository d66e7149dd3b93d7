"""Episodes of an ageing channel, and the rules by which a policy plays them.

A policy cannot change the channel. So an episode is a table of what each slot would get from each
earlier report, made once, and a step is a look-up.
"""

import numpy as np
import torch
from torch import Tensor

from commbench.core.fit_effort import add_fit_effort
from commbench.nn.mimo import dominant_eigenpair
from commbench.nn.similarity import power
from commbench.tasks.schedule.codec import ScheduleSpec

OBSERVED = ("age", "mismatch", "snr", "budget_left", "slots_left")
SNR_UNIT_DB = 20


def episode_table(h: Tensor, reports: Tensor, snr_db: float) -> Tensor:
    """The SNR, each slot's rate under a perfect beam, and then rate and mismatch by [slot, report's slot, size].

    `h` is [slot, rx, tx, subcarrier] at unit mean gain, and `reports` is [slot, size, rx, tx, subcarrier].
    """
    true, known = h.movedim(3, 0), reports.flatten(0, 1).movedim(3, 0)
    beams = (known.conj() * dominant_eigenpair(known @ known.mH)[1][..., None]).sum(2)
    beams = beams * power(beams).sum(2, keepdim=True).clamp_min(1e-30).rsqrt()
    gains = power(true.flatten(1, 2) @ beams.mT).unflatten(1, true.shape[1:3]).sum(2)
    best = dominant_eigenpair(true @ true.mH)[0]
    efficiency, perfect = (torch.log2(1 + 10 ** (snr_db / 10) * part).mean(0) for part in (gains, best))
    # The handset can measure this: the share of the best beam's gain that the held report misses.
    mismatch = 1 - gains.sum(0) / best.sum(0)[:, None]
    return torch.cat([torch.tensor([snr_db]), perfect, torch.stack([efficiency, mismatch.clamp(0, 1)], 2).flatten()])


class Play:
    """A batch of episodes in progress. Each starts with a free report at the lowest rate, one slot old."""

    def __init__(self, spec: ScheduleSpec, budget: int, episodes: Tensor) -> None:
        values, count = episodes.cpu().numpy(), len(episodes)
        self._spec, self._budget, self._snr_db, self._rows = spec, budget, values[:, 0], np.arange(count)
        self._perfect, tables = np.split(values[:, 1:], [spec.slots + 1], axis=1)
        self._tables = tables.reshape(count, spec.slots + 1, spec.slots + 1, len(spec.report_bits), 2)
        self._costs = np.array([0, *spec.report_bits])
        self._slot, self._held_slot, self._held_rate, self._spent = np.zeros((4, count), int)
        self._slot += 1

    @property
    def over(self) -> np.ndarray:
        return self._slot > self._spec.slots

    def carry_on(self, before: "Play", rows: np.ndarray) -> None:
        """Take these episodes up where they are in `before`."""
        for name in ("_slot", "_held_slot", "_held_rate", "_spent"):
            getattr(self, name)[rows] = getattr(before, name)[rows]

    def observe(self) -> np.ndarray:
        """float32 [episode, 5], in the order of `OBSERVED`. Ages and what is left are shares of an episode's."""
        slots, slot = self._spec.slots, np.minimum(self._slot, self._spec.slots)
        observation = np.empty((len(self._rows), len(OBSERVED)), np.float32)
        observation[:, 0] = (slot - self._held_slot) / slots
        observation[:, 1] = self._tables[self._rows, slot, self._held_slot, self._held_rate, 1]
        observation[:, 2] = self._snr_db / SNR_UNIT_DB
        observation[:, 3] = 1 - self._spent / self._budget
        observation[:, 4] = (slots + 1 - self._slot) / slots
        return observation

    def step(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """A report serves its own slot. One that the budget cannot pay for is not sent."""
        add_fit_effort(step_count=int(np.sum(~self.over)), episode_count=int(np.sum(self._slot == 1)))
        bits, slot = self._costs[actions], np.minimum(self._slot, self._spec.slots)
        bits = bits * (self._spent + bits <= self._budget)
        self._held_slot = np.where(bits, slot, self._held_slot)
        self._held_rate = np.where(bits, actions - 1, self._held_rate)
        efficiency = self._tables[self._rows, slot, self._held_slot, self._held_rate, 0].astype(float)
        perfect = self._perfect[self._rows, slot].astype(float)
        self._spent, self._slot = self._spent + bits, slot + 1
        return {
            "reward": efficiency - self._spec.bit_price * bits,
            "spectral_efficiency": efficiency,
            "spectral_efficiency_perfect": perfect,
            "bits": bits,
        }
