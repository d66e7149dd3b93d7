"""Multimodal fusion as a Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from commbench.core.tensor_files import Tensors
from commbench.gym.payload import PayloadEpisodes, payloads
from commbench.gym.plotting import draw_comparison
from commbench.gym.views import BatchedEnv, SingleEnv
from commbench.tasks.fusion.codec import FusionCodec
from commbench.tasks.fusion.task import FusionTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FusionEpisodes(PayloadEpisodes):
    task_type = FusionTask
    default_env = "mnist-svhn-10k"
    task: FusionTask

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        shapes = zip(self.task.spec.names, self.task.spec.shapes, strict=True)
        self.observation_space = spaces.Dict({name: spaces.Box(0, 1, shape, np.float32) for name, shape in shapes})

    def _observe(self, batch: Tensors) -> dict[str, np.ndarray]:
        return {name: values.numpy().copy() for name, values in self.task.present(batch["source"]).items()}

    def draw_frame(self, figure: "Figure", state: Tensors) -> None:
        reconstructions = self._split_modalities(state["reconstruction"]) if "reconstruction" in state else None
        draw_comparison(figure, self._split_modalities(state["source"]), reconstructions)

    def _split_modalities(self, sample: Tensor) -> Tensors:
        return {name: values[0] for name, values in self.task.present(sample[None]).items()}

    @staticmethod
    def act(codec: FusionCodec, observation: dict[str, np.ndarray]) -> np.ndarray:
        """The payload for one observation, or the payloads for a batch."""
        spec = codec.spec
        leading = observation[spec.names[0]].shape[: -len(spec.shapes[0])]
        parts = {
            n: torch.tensor(observation[n]).float().reshape(-1, size)
            for n, size in zip(spec.names, spec.sizes, strict=True)
        }
        return payloads(codec, spec.join(parts), leading, spec.split)


class FusionEnv(SingleEnv):
    """One sample an episode.

    Observation: each modality under its name, in 0..1. Action: the payload bits, which `codec`'s decoder reads.
    Reward: minus the mean squared error. Arguments: `env`, `codec`, `split`, `weights`, `options` and `bits`.
    """

    episodes_type = FusionEpisodes


class FusionVectorEnv(BatchedEnv):
    """`num_envs` episodes of `FusionEnv` in one batch."""

    episodes_type = FusionEpisodes
