"""A native vector environment in the form that stable-baselines3 trains on."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from commbench.core.errors import CommbenchError, missing_extra

try:
    from stable_baselines3.common.vec_env import VecEnv
except ImportError as error:
    raise missing_extra("Training with stable-baselines3", "rl") from error


def _by_environment(info: dict[str, Any], count: int) -> list[dict[str, Any]]:
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, values in info.items():
        if f"_{name}" in info:
            values = _by_environment(values, count) if isinstance(values, dict) else values
            for row in np.flatnonzero(info[f"_{name}"]):
                infos[row][name] = values[row]
    return infos


class SB3VecEnv(VecEnv):
    """Steps the whole batch at once, where `make_vec_env` would step its environments one by one."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        if envs.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
            raise CommbenchError("stable-baselines3 needs a vector environment that resets in the same step.")
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        observations, _ = self.envs.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        infos = _by_environment(info, self.num_envs)
        for own, cut in zip(infos, truncated & ~terminated, strict=True):
            own |= own.pop("final_info", {}) | {"TimeLimit.truncated": bool(cut)}
            if "final_obs" in own:
                own["terminal_observation"] = own.pop("final_obs")
        return observations, rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[Any]:
        """Return each environment's frame, which `VecEnv.render` tiles."""
        return list(self.envs.render() or [None] * self.num_envs)

    def _each(self, value: Any, indices: Any) -> list[Any]:
        return [value for _ in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return self._each(getattr(self.envs, attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.envs, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return self._each(getattr(self.envs, method_name)(*args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return self._each(False, indices)
