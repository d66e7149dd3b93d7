"""A count of the interaction with an environment during `Codec.fit`, such as a policy's episodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class FitEffort:
    step_count: int = 0
    """Steps of the environment, summed over all episodes."""
    episode_count: int = 0


_current_effort: ContextVar[FitEffort | None] = ContextVar("current_effort", default=None)


@contextmanager
def measure_fit_effort() -> Iterator[FitEffort]:
    """Yield a count of all that `add_fit_effort` reports inside the block."""
    effort = FitEffort()
    token = _current_effort.set(effort)
    try:
        yield effort
    finally:
        _current_effort.reset(token)


def add_fit_effort(step_count: int, episode_count: int) -> None:
    """Add to the count of the fit in progress, if there is one."""
    effort = _current_effort.get()
    if effort is not None:
        effort.step_count += step_count
        effort.episode_count += episode_count
