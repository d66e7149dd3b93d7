"""How a kind of task declares its metrics and its operating points. Loads no torch."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

# An exact reconstruction reads -200 dB: JSON has no infinity.
_LEAST_RATIO = 1e-20


def decibels(ratio: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(ratio, _LEAST_RATIO))


@dataclass(frozen=True)
class Metric:
    """A function of the mean of one per-sample quantity, so one bootstrap serves every metric."""

    name: str
    label: str
    description: str = ""
    of: str | None = None
    """The key of the per-sample values in what `Task.measure` returns, if it is not `name`."""
    scale: Literal["plain", "error", "db", "minus db", "in db"] = "plain"
    """The mean as it is, an error whose ratios matter, the mean's decibels or their negative, or a mean of decibels."""
    higher_is_better: bool = True
    decimals: int = 2
    group: int = 1
    """Consecutive samples that are scored together, and so are resampled together."""
    partial: bool = False
    """Whether only some samples have it. It is NaN for the others."""

    @property
    def quantity(self) -> str:
        return self.of or self.name

    @property
    def in_decibels(self) -> bool:
        return self.scale in ("db", "minus db", "in db")

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def convert(self, values: np.ndarray) -> np.ndarray:
        """From the quantity, or from its mean, to the reported unit."""
        if self.scale in ("db", "minus db"):
            return decibels(values) * (1 if self.scale == "db" else -1)
        return np.asarray(values)

    @property
    def tolerance(self) -> float:
        """How far a score may move and still be the same: 0.02 dB, or 0.001 of a correlation."""
        return 0.02 if self.in_decibels else 10.0 ** (1 - self.decimals)

    def is_within_convergence_tolerance(self, first: float, second: float) -> bool:
        """Return whether two scores are within 0.2 dB, or within 0.003 of a correlation or a reward."""
        if self.scale == "error":
            return max(first, second) <= min(first, second) * 10**0.02
        return abs(first - second) <= (0.2 if self.in_decibels else 0.003)


@dataclass(frozen=True)
class Axis:
    """A budget or a condition, under which rows are ranked together."""

    name: str
    label: str
    unit: str
    logarithmic: bool = False


BITS = Axis("bits", "Bits", "bits", logarithmic=True)
