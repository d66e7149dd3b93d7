"""Episodes over a task, batched. The single and the vector environment both stand on this."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from commbench.core.codec import Codec, Reference
from commbench.core.devices import CPU
from commbench.core.errors import CommbenchError
from commbench.core.splits import check_split
from commbench.core.task import Task
from commbench.core.tensor_files import Tensors
from commbench.gym.copying import DeepCopyMixin
from commbench.gym.plotting import draw_comparison
from commbench.gym.sampling import SampleStream
from commbench.harness.instances import private_copy
from commbench.harness.loading import CodecLike, load_codec
from commbench.harness.tasks import TaskLike, load_task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Spaces must be bounded. Channels have a mean power of a few units, so nothing comes near this.
_BOUND = 1e4


def complex_box(shape: tuple[int, ...]) -> spaces.Box:
    """The space of complex values of that shape, as real and imaginary parts on a last axis."""
    return spaces.Box(-_BOUND, _BOUND, (*shape, 2), np.float32)


def as_pairs(values: Tensor) -> np.ndarray:
    return torch.view_as_real(values).clamp(-_BOUND, _BOUND).numpy()


def as_complex(pairs: np.ndarray) -> Tensor:
    return torch.view_as_complex(torch.from_numpy(np.array(pairs, np.float32, order="C")))


class Episodes(DeepCopyMixin, ABC):
    """A batch of episodes, of which any may begin again."""

    task_type: ClassVar[type[Task]]
    default_env: ClassVar[str]
    repeats: ClassVar[bool] = True
    """Whether an episode that is over can be stepped again."""
    observation_space: Space[Any]
    action_space: Space[Any]
    codec: Codec | None = None
    _reconstruction: Tensor | None = None
    """What the decoder returned in the latest step, for rendering."""

    def __init__(self, env: TaskLike | None, split: str) -> None:
        self.task = load_task(env or self.default_env)
        if not isinstance(self.task, self.task_type):
            raise CommbenchError(f"{self.task.environment.id} is another kind of environment than this class.")
        self.split = check_split(split)
        self._batch: Tensors = {}

    @property
    def over(self) -> np.ndarray:
        """Which of them the last step ended."""
        return np.ones(len(self._batch["sample"]), bool)

    @staticmethod
    @abstractmethod
    def act(codec: Any, observation: Any) -> np.ndarray:
        """A codec's action for one observation, or its actions for a batch."""

    @abstractmethod
    def observations(self) -> Any:
        """The current observations, in fresh arrays."""

    @abstractmethod
    def _step(self, actions: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]: ...

    def _draw(self, indices: Tensor, random: np.random.Generator) -> Tensors:
        return self.task.batch(self.split, indices)

    def _began(self, rows: np.ndarray) -> None:
        """Set up any state of the episodes in this mask."""
        return None

    def draw_frame(self, figure: "Figure", state: Tensors) -> None:
        """Draw one environment's frame. Override it if the default plot of the raw tensors does not suit the task.

        Args:
            figure: An empty matplotlib figure.
            state: One row of what `get_frame_state` returned: "source" and, after a step, "reconstruction".
        """
        reconstructions = {"": state["reconstruction"]} if "reconstruction" in state else None
        draw_comparison(figure, {"": state["source"]}, reconstructions)

    def get_frame_state(self, rewards: np.ndarray | None) -> Tensors:
        """Return the tensors that the frames show, each with the environments on its first axis.

        Args:
            rewards: Those of the step that was just taken, or None after a reset.

        Returns:
            "sample" and "source" and, after a step, "reward" and any "reconstruction".
        """
        state = {"sample": self._batch["sample"], "source": self._batch["source"]}
        if rewards is not None:
            state["reward"] = torch.tensor(rewards)
            if self._reconstruction is not None:
                state["reconstruction"] = self._reconstruction
        return state

    def stream(self, random: np.random.Generator, seed: int | None) -> SampleStream:
        return SampleStream(self.task.size(self.split), self.split == "train", random, seed)

    def begin(self, streams: Sequence[SampleStream], rows: np.ndarray) -> Any:
        """Start the episodes in the mask `rows`, each from its stream, and return every observation."""
        if not self._batch and not rows.all():
            raise CommbenchError("Reset every environment before resetting some.")
        parts = []
        for stream, run in itertools.groupby(itertools.compress(streams, rows)):
            indices = stream.take(len(list(run)))
            parts.append(self._draw(indices, stream.random) | {"sample": indices})
        if parts:
            new = {name: torch.cat([part[name] for part in parts]) for name in parts[0]} if parts[1:] else parts[0]
            mask = (torch.from_numpy(rows),)
            self._batch = (
                new if rows.all() else {name: old.index_put(mask, new[name]) for name, old in self._batch.items()}
            )
            self._began(rows)
        return self.observations()

    def step(self, actions: Any, idle: np.ndarray | bool = False) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The rewards, and each episode's index in its split and its metrics. Those that are `idle` may be over."""
        if not self._batch:
            raise CommbenchError("Call reset() before step().")
        actions, shape = np.asarray(actions), (len(self._batch["sample"]), *(self.action_space.shape or ()))
        if actions.shape != shape:
            raise CommbenchError(f"The actions have shape {actions.shape}. They must have {shape}.")
        if not self.repeats and (self.over > idle).any():
            raise CommbenchError("The episode is over. Call reset().")
        rewards, info = self._step(actions)
        return rewards, {"sample": self._batch["sample"].numpy().copy()} | info


class DecodedEpisodes(Episodes):
    """Its actions are read by a chosen codec's decoder."""

    codec: Codec

    def __init__(
        self,
        env: TaskLike | None = None,
        codec: CodecLike | None = None,
        split: str = "train",
        weights: str | Path | None = None,
        options: Mapping[str, Any] | None = None,
        bits: int | None = None,
    ) -> None:
        super().__init__(env, split)
        if (chosen := codec or self.task.environment.default_codec) is None:
            raise CommbenchError(f"{self.task.environment.id} has no default_codec. Name one with codec=.")
        self.codec = private_copy(load_codec(chosen, self.task, bits, weights=weights, options=options), CPU)
        if isinstance(self.codec, Reference):
            raise CommbenchError("A reference row has no decoder. Choose a codec.")


class OneStepEpisodes(DecodedEpisodes):
    """Turns batches into observations, and actions into messages."""

    @abstractmethod
    def _observe(self, batch: Tensors) -> Any: ...

    @abstractmethod
    def _message(self, batch: Tensors, actions: np.ndarray) -> Tensors: ...

    def observations(self) -> Any:
        return self._observe(self._batch)

    @torch.no_grad()
    def _step(self, actions: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        reconstruction = self.task.receive(self.codec, self._message(self._batch, actions))
        self._reconstruction = reconstruction
        metric = self.task.environment.metrics[0]
        quantity = self.task.measure(self._batch, reconstruction, ranking_only=True)[metric.quantity].double()
        info = {metric.name: metric.convert(quantity.numpy().copy())}
        is_loss = metric.higher_is_better == (metric.scale == "minus db")
        return (-quantity if is_loss else quantity).numpy(), info
