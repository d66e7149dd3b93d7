"""Any codec's encoder as a policy."""

from typing import Any

import numpy as np
import torch

from commbench.core.codec import Codec
from commbench.core.devices import CPU
from commbench.core.errors import CommbenchError
from commbench.core.registry import task_kinds
from commbench.gym.copying import DeepCopyMixin
from commbench.harness.instances import private_copy


def _find_episodes_types(codec: Any) -> list[Any]:
    """Return the `Episodes` classes that take this codec. A broken task package matters only if there is none."""
    episodes_types = []
    errors = []
    for kind in task_kinds().values():
        try:
            episodes_type = kind.load("view").episodes_type
        except CommbenchError as error:
            errors.append(error)
        else:
            if isinstance(codec, episodes_type.task_type.codec_type):
                episodes_types.append(episodes_type)
    if errors and not episodes_types and isinstance(codec, Codec):
        raise errors[0]
    return episodes_types


class CodecAgent(DeepCopyMixin):
    """Acts with a codec's encoder. Give it a codec, or an environment to use that one's codec."""

    def __init__(self, codec: Any) -> None:
        if hasattr(codec, "unwrapped"):
            views, codec = [type(codec.unwrapped.episodes)], codec.unwrapped.codec
        else:
            views = _find_episodes_types(codec)
        if not views or not isinstance(codec, Codec):
            raise CommbenchError("CodecAgent takes a codec from commbench.load_codec, or an environment that has one.")
        self.codec, self._policy = private_copy(codec, CPU), views[0].act

    @torch.no_grad()
    def act(self, observation: Any) -> np.ndarray:
        """The action for one observation, or the actions for a vector environment's batch."""
        return self._policy(self.codec, observation)

    __call__ = act

    def predict(self, observation: Any, *_: Any, **__: Any) -> tuple[np.ndarray, None]:
        """`act`, in the form that stable-baselines3's `evaluate_policy` calls."""
        return self.act(observation), None
