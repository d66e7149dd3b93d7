"""CSI feedback as a Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import numpy as np

from commbench.core.tensor_files import Tensors
from commbench.gym.episodes import as_complex, as_pairs, complex_box
from commbench.gym.payload import PayloadEpisodes, payloads
from commbench.gym.views import BatchedEnv, SingleEnv
from commbench.tasks.csi.codec import CSICodec
from commbench.tasks.csi.plotting import draw_power_maps
from commbench.tasks.csi.task import FeedbackTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CSIEpisodes(PayloadEpisodes):
    task_type = FeedbackTask
    default_env = "cdl-8x2"
    task: FeedbackTask

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.observation_space = complex_box(self.task.spec.shape)

    def _observe(self, batch: Tensors) -> np.ndarray:
        return as_pairs(batch.get("estimate", batch["source"]))

    def draw_frame(self, figure: "Figure", state: Tensors) -> None:
        draw_power_maps(figure, state, self.task.spec)

    @staticmethod
    def act(codec: CSICodec, observation: np.ndarray) -> np.ndarray:
        """The payload for one observation, or the payloads for a batch."""
        h = as_complex(observation)
        return payloads(codec, h.reshape(-1, *codec.spec.shape), h.shape[:-3])


class CSIFeedbackEnv(SingleEnv):
    """One report an episode.

    Observation: the channel, float32 [rx, tx, subcarrier, real and imaginary].
    Action: the payload bits, which `codec`'s decoder reads. Reward: minus the linear NMSE, or SGCS on eigenvectors.
    Arguments: `env`, `codec`, `split`, `weights`, `options` and `bits`.
    """

    episodes_type = CSIEpisodes


class CSIFeedbackVectorEnv(BatchedEnv):
    """`num_envs` episodes of `CSIFeedbackEnv` in one batch."""

    episodes_type = CSIEpisodes
