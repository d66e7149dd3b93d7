"""One Keras model, run by TensorFlow."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from commbench.core.errors import missing_extra
from commbench.exported.network import Network, TensorSpec
from commbench.harness.costs import MacCount
from commbench.harness.model_size import ModelSize
from commbench.keras.operators import count_graph_macs

try:
    import tensorflow as tf
except ImportError as error:
    raise missing_extra("A Keras codec", "tensorflow") from error

# The attributes of a quantized layer that have the shapes of the float layer's weights. The rest are scales.
_QUANTIZED_PARAMETERS = ("kernel", "embeddings", "bias")


def _count_values(weights: Iterable[Any]) -> int:
    return sum(math.prod(weight.shape) for weight in weights if weight is not None)


def _name_tensors(structure: Any, default_names: Iterable[str]) -> dict[str, Any]:
    """Return a model's inputs or outputs in flattened order, named by their keys if they are in a dict."""
    names = sorted(structure) if isinstance(structure, Mapping) else default_names
    return dict(zip(names, tf.nest.flatten(structure), strict=True))


class KerasNetwork(Network):
    """A Keras model. A copy of it is loaded afresh, and shares nothing."""

    def __init__(self, load: Callable[[], Any], label: str) -> None:
        self._load = load
        self.model = load()
        # A Keras 3 Sequential has one input, and no `input` attribute before its first call.
        self._input_structure = getattr(self.model, "input", self.model.inputs[0])
        tensors = _name_tensors(self._input_structure, [tensor.name for tensor in self.model.inputs])
        inputs = [
            TensorSpec(name, tuple(tensor.shape[1:]), np.dtype(tf.as_dtype(tensor.dtype).as_numpy_dtype))
            for name, tensor in tensors.items()
        ]
        super().__init__(label, inputs)
        self._call = tf.function(self._infer, reduce_retracing=True, autograph=False)

    def __deepcopy__(self, memo: object) -> Self:
        return type(self)(self._load, self.label)

    def get_weights(self) -> list[np.ndarray]:
        """Return the model's weights in their stored dtypes."""
        return list(self.model.get_weights())

    def measure_size(self) -> ModelSize:
        """Count the model's parameters and bytes. `Model.quantize` does not change the parameters."""
        parameter_count = _count_values(self.model.weights)
        for layer in self.model._flatten_layers():
            if getattr(layer, "quantization_mode", None):
                float_weights = [getattr(layer, name, None) for name in _QUANTIZED_PARAMETERS]
                parameter_count += _count_values(float_weights) - _count_values(layer.weights)
        return ModelSize(parameter_count, sum(array.nbytes for array in self.get_weights()))

    def _infer(self, *inputs: Any) -> Any:
        structured = tf.nest.pack_sequence_as(self._input_structure, inputs) if len(inputs) > 1 else inputs[0]
        return self.model(structured, training=False)

    def _run_arrays(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        outputs = self._call(*arrays)
        return {name: np.array(tensor) for name, tensor in _name_tensors(outputs, self._list_output_names()).items()}

    def _list_output_names(self) -> list[str]:
        """Return the names of the output layers, or indexed names if those are missing or not unique."""
        names = list(getattr(self.model, "output_names", None) or [])
        output_count = len(self.model.outputs)
        return names if len(set(names)) == output_count else [f"output_{index}" for index in range(output_count)]

    def _count_macs(self, arrays: list[np.ndarray]) -> MacCount:
        return count_graph_macs(tf.function(self._infer, autograph=False).get_concrete_function(*arrays).graph)
