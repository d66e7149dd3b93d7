"""The interface of a model that runs outside torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from commbench.core.errors import CommbenchError
from commbench.exported.shapes import Shape, is_static, match_axes
from commbench.harness.costs import MacCount, add_macs
from commbench.harness.model_size import ModelSize


@dataclass(frozen=True)
class TensorSpec:
    """One input or output of a model."""

    name: str
    shape: Shape
    """The shape of one sample. None is an open size."""
    dtype: np.dtype

    def __str__(self) -> str:
        return f"'{self.name}' of shape {self.shape}"


@dataclass(frozen=True)
class OutputSpec(TensorSpec):
    """An output, whose shape is known from a run."""

    shape: tuple[int, ...]

    @property
    def value_count(self) -> int:
        """The number of values in one sample."""
        return math.prod(self.shape)


def describe_tensors(specs: Sequence[TensorSpec]) -> str:
    """List the names and shapes of inputs or outputs for an error message."""
    return ", ".join(map(str, specs))


def _to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    is_extension_type = array.dtype.isbuiltin == 2  # Such as bfloat16, which torch does not convert from NumPy.
    return torch.tensor(array.astype(np.float32) if is_extension_type else array, device=device)


class Network(ABC):
    """Another library's model, which takes and returns torch tensors whose first axis is the batch."""

    def __init__(self, label: str, inputs: list[TensorSpec]) -> None:
        self.label = label
        self.inputs = inputs
        self._outputs: list[OutputSpec] | None = None

    @abstractmethod
    def get_weights(self) -> list[np.ndarray]:
        """Return the arrays that the weights fingerprint is computed from."""

    @abstractmethod
    def measure_size(self) -> ModelSize:
        """Count the model's parameters and bytes."""

    @abstractmethod
    def _run_arrays(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Run the model on one array for each input, and return each output by name."""

    @abstractmethod
    def _count_macs(self, arrays: list[np.ndarray]) -> MacCount:
        """Count the multiply-accumulates of `_run_arrays`."""

    @property
    def input_shapes(self) -> list[Shape]:
        """The shape of one sample of each input."""
        return [spec.shape for spec in self.inputs]

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Run the model and return its first output, as bool or float32."""
        output = next(iter(self.run(*inputs).values()))
        return output if output.dtype == torch.bool else output.float()

    def run(self, *inputs: Tensor) -> dict[str, Tensor]:
        """Run the model and return each output by name, in its own dtype.

        Raises:
            CommbenchError: The number, shapes or dtypes of `inputs` do not fit the model.
        """
        if len(inputs) != len(self.inputs):
            raise CommbenchError(
                f"{self.label} has {len(self.inputs)} inputs ({describe_tensors(self.inputs)}) and was given "
                f"{len(inputs)}. Export it with {len(inputs)}, or override to_input (CSI) or encode and decode "
                "(images) in a subclass."
            )
        arrays = [self._to_array(tensor, spec) for tensor, spec in zip(inputs, self.inputs, strict=True)]
        add_macs(lambda: self._count_macs(arrays))
        outputs = self._run_arrays(arrays)
        self._check_batch_axis(outputs, len(arrays[0]))
        return {name: _to_tensor(array, inputs[0].device) for name, array in outputs.items()}

    def infer_outputs(self, make_example: Callable[[], Sequence[Tensor]]) -> list[OutputSpec]:
        """Return the outputs of one run, because the shapes that a file declares can be open, missing or stale.

        Args:
            make_example: Returns one sample of each input. It is called only if an input has an open size.
        """
        if self._outputs is None:
            shapes = [shape for shape in self.input_shapes if is_static(shape)]
            is_open = len(shapes) < len(self.inputs)
            # Integer zeros, because they can be cast to an input of any dtype.
            example = make_example() if is_open else [torch.zeros(1, *shape, dtype=torch.int8) for shape in shapes]
            arrays = {name: tensor.numpy(force=True) for name, tensor in self.run(*example).items()}
            self._outputs = [OutputSpec(name, array.shape[1:], array.dtype) for name, array in arrays.items()]
        return self._outputs

    def _to_array(self, tensor: Tensor, spec: TensorSpec) -> np.ndarray:
        given_shape = tuple(tensor.shape[1:])
        shape = match_axes(given_shape, spec.shape)
        if shape is None:
            raise CommbenchError(
                f"{self.label} takes samples of shape {spec.shape} as '{spec.name}', and these have {given_shape}. "
                "Export it with its own pre-processing, or override to_input (CSI) or encode (images) in a subclass."
            )
        if tensor.is_floating_point() and spec.dtype.kind in "biu":
            raise CommbenchError(
                f"{self.label} takes '{spec.name}' as {spec.dtype}, and was given {tensor.dtype} values, which a cast "
                "would truncate. Export it with a floating-point input, or convert the values in a subclass."
            )
        return tensor.numpy(force=True).reshape(len(tensor), *shape).astype(spec.dtype)

    def _check_batch_axis(self, outputs: dict[str, np.ndarray], batch_size: int) -> None:
        for name, array in outputs.items():
            if array.shape[:1] != (batch_size,):
                raise CommbenchError(
                    f"{self.label} returned '{name}' of shape {array.shape} for a batch of {batch_size}. "
                    "Export it with the batch as the first axis of every output."
                )
