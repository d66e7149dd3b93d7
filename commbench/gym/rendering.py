"""The `rgb_array` frames of a batch of episodes."""

from typing import Any

import gymnasium
import numpy as np

from commbench.core.errors import CommbenchError
from commbench.core.tensor_files import Tensors
from commbench.gym.episodes import Episodes

RENDER_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 4}
_FRAME_SIZE_INCHES = (8, 4.8)
_FRAME_DPI = 80


class Renderer:
    """Keeps the tensors of each environment's latest step, and draws them on request.

    They outlast a reset without a seed. Vector environments and stable-baselines3 reset a finished episode before
    the caller can render, so a one-step episode's reconstruction would otherwise never be shown.
    """

    def __init__(self, episodes: Episodes, render_mode: str | None) -> None:
        if render_mode not in (None, *RENDER_METADATA["render_modes"]):
            raise CommbenchError(f"render_mode is {render_mode!r}. It must be 'rgb_array' or None.")
        self._episodes = episodes
        self._enabled = render_mode is not None
        self._states: dict[int, Tensors] = {}

    def record_reset(self, rows: np.ndarray, seeded_rows: np.ndarray) -> None:
        """Keep the new sources in the mask `rows`, where the reset has a seed or no step has been recorded."""
        stepped_rows = np.array(["reward" in self._states.get(row, {}) for row in range(len(rows))])
        self._record_states(rows & (seeded_rows | ~stepped_rows), None)

    def record_step(self, rows: np.ndarray, rewards: np.ndarray) -> None:
        """Keep the step that the environments in the mask `rows` have just taken."""
        self._record_states(rows, rewards)

    def _record_states(self, rows: np.ndarray, rewards: np.ndarray | None) -> None:
        if not self._enabled or not rows.any():
            return
        state = self._episodes.get_frame_state(rewards)
        for row in np.flatnonzero(rows).tolist():
            self._states[row] = {name: values[row].clone() for name, values in state.items()}

    def render_frames(self) -> tuple[np.ndarray, ...] | None:
        """Return a uint8 [height, width, 3] frame for each environment, or None without a `render_mode`."""
        if not self._enabled:
            gymnasium.logger.warn("render() returns None, because render_mode is None. Pass render_mode='rgb_array'.")
            return None
        if not self._states:
            raise CommbenchError("Call reset() before render().")
        return tuple(self._render_frame(self._states[row]) for row in sorted(self._states))

    def _render_frame(self, state: Tensors) -> np.ndarray:
        # Imported here, as stable-baselines3 sets render_mode on environments that it never renders.
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        figure = Figure(_FRAME_SIZE_INCHES, _FRAME_DPI, layout="constrained")
        title = f"Sample {int(state['sample'])}"
        if "reward" in state:
            title += f", reward {float(state['reward']):.4g}"
        figure.suptitle(title)
        self._episodes.draw_frame(figure, state)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())[..., :3].copy()
