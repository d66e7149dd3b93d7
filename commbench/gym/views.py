"""Gymnasium's single and vector interfaces over `Episodes`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from commbench.core.errors import CommbenchError
from commbench.core.splits import check_batch
from commbench.gym.episodes import Episodes
from commbench.gym.rendering import RENDER_METADATA, Renderer
from commbench.gym.sampling import SampleStream


class SingleEnv(gymnasium.Env[Any, Any]):
    episodes_type: ClassVar[type[Episodes]]
    metadata = dict(RENDER_METADATA)

    def __init__(self, *args: Any, render_mode: str | None = None, **kwargs: Any) -> None:
        self.episodes = self.episodes_type(*args, **kwargs)
        self.render_mode = render_mode
        self._renderer = Renderer(self.episodes, render_mode)
        self.task, self.codec = self.episodes.task, self.episodes.codec
        self.observation_space = self.episodes.observation_space
        self.action_space = self.episodes.action_space
        self._batch_of_one = batch_space(self.observation_space, 1)
        self._streams: list[SampleStream] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self._streams:
            self._streams = [self.episodes.stream(self.np_random, seed)]
        rows = np.ones(1, bool)
        observations = self.episodes.begin(self._streams, rows)
        self._renderer.record_reset(rows, np.array([seed is not None]))
        return next(iterate(self._batch_of_one, observations)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rewards, info = self.episodes.step(np.asarray(action)[None])
        self._renderer.record_step(np.ones(1, bool), rewards)
        observation = next(iterate(self._batch_of_one, self.episodes.observations()))
        return (
            observation,
            float(rewards[0]),
            bool(self.episodes.over[0]),
            False,
            {name: value.item() for name, value in info.items()},
        )

    def render(self) -> Any:
        """Draw the latest step, or the source alone if there has been none since the last reset with a seed.

        Returns:
            A uint8 [height, width, 3] frame, or None if `render_mode` is None.

        Raises:
            CommbenchError: If the environment has not been reset.
        """
        frames = self._renderer.render_frames()
        return frames[0] if frames else None


class BatchedEnv(VectorEnv[Any, Any, Any]):
    """By default, the step that ends an episode begins the next one."""

    episodes_type: ClassVar[type[Episodes]]

    def __init__(
        self,
        num_envs: int = 1,
        *args: Any,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.metadata = RENDER_METADATA | {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.episodes = self.episodes_type(*args, **kwargs)
        self.render_mode = render_mode
        self._renderer = Renderer(self.episodes, render_mode)
        self.task, self.codec = self.episodes.task, self.episodes.codec
        self.num_envs = check_batch(self.task, "num_envs", num_envs, self.episodes.split)
        self.single_observation_space = self.episodes.observation_space
        self.single_action_space = self.episodes.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._ended, self._streams = np.zeros(num_envs, bool), list[SampleStream]()

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """One seed gives the batch one stream of samples. With a list, each meets what a single environment would."""
        rows = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if rows.shape != (self.num_envs,) or rows.dtype != bool:
            raise CommbenchError(f"reset_mask must be a bool array of shape ({self.num_envs},).")
        seeds = [] if seed is None or isinstance(seed, int | np.integer) else list(seed)
        if len(seeds) not in (0, self.num_envs):
            raise CommbenchError(f"There are {len(seeds)} seeds for {self.num_envs} environments.")
        one = int(seed) if isinstance(seed, int | np.integer) else None
        super().reset(seed=one)
        if one is not None or not self._streams:
            stream = self.episodes.stream(self.np_random, one)
            self._streams = [
                stream if new else old for new, old in zip(rows, self._streams or [stream] * len(rows), strict=True)
            ]
        for row, own in enumerate(seeds):
            if rows[row] and own is not None:
                self._streams[row] = self.episodes.stream(seeding.np_random(int(own))[0], int(own))
        observations = self._begin(rows)
        seeded_rows = np.array([row_seed is not None for row_seed in seeds or [one] * self.num_envs])
        self._renderer.record_reset(rows, seeded_rows)
        return observations, {}

    def _begin(self, rows: np.ndarray) -> Any:
        self._ended = self._ended & ~rows
        return self.episodes.begin(self._streams, rows)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        mode, none = self.metadata["autoreset_mode"], np.zeros(self.num_envs, bool)
        waiting = self._ended if mode == AutoresetMode.NEXT_STEP else none
        if waiting.all():
            return self._begin(waiting), np.zeros(self.num_envs), none, none.copy(), {}
        rewards, scores = self.episodes.step(actions, waiting)
        self._renderer.record_step(~waiting, rewards)
        ended, info = self.episodes.over & ~waiting, _masked(scores, ~waiting)
        observations = self._begin(waiting) if waiting.any() else self.episodes.observations()
        self._ended = ended
        if mode == AutoresetMode.SAME_STEP and ended.any():
            final = np.fromiter(iterate(self.observation_space, observations), object, self.num_envs)
            final[~ended] = None
            going_on = {} if ended.all() else _masked(scores, ~ended)
            info = going_on | _masked({"final_obs": final, "final_info": _masked(scores, ended)}, ended)
            observations = self._begin(ended)
        return observations, rewards * ~waiting, ended.copy(), none.copy(), info

    def render(self) -> tuple[Any, ...] | None:
        """Draw each environment's latest step, as `SingleEnv.render` does.

        Returns:
            `num_envs` uint8 [height, width, 3] frames, or None if `render_mode` is None.

        Raises:
            CommbenchError: If the environments have not been reset.
        """
        return self._renderer.render_frames()


def _masked(info: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Gymnasium pairs each entry with a mask of the environments that have it."""
    return info | {f"_{name}": rows.copy() for name in info}
