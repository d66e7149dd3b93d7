"""One ONNX graph, run by onnxruntime."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from commbench.core.errors import CommbenchError, missing_extra
from commbench.exported.network import Network, TensorSpec
from commbench.harness.costs import MacCount
from commbench.harness.model_size import ModelSize

try:
    import onnx
    import onnx.inliner
    import onnxruntime
except ImportError as error:
    raise missing_extra("An ONNX codec", "onnx") from error

from commbench.onnx.operators import count_graph_macs, list_shape_dependencies
from commbench.onnx.stored_tensors import list_stored_tensors, measure_graph_size


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3  # One thread, as encode_ms is defined.
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _get_fixed_size(size: int | str | None) -> int | None:
    """Return None for an open size, which onnxruntime reports as a name or None."""
    return size if isinstance(size, int) else None


class OnnxNetwork(Network):
    """An ONNX model. A graph that was exported for one batch size is run in batches of that size."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise CommbenchError(f"There is no {path}. Export the {path.stem} there.")
        self._model = onnx.inliner.inline_local_functions(onnx.load(path))
        self._session = _session(self._model)
        element_types = {value.name: value.type.tensor_type.elem_type for value in self._model.graph.input}
        inputs = []
        for value in self._session.get_inputs():
            if not value.shape:
                raise CommbenchError(f"{path} declares no axes for '{value.name}'. Export it with a batch axis first.")
            dtype = onnx.helper.tensor_dtype_to_np_dtype(element_types[value.name])
            inputs.append(TensorSpec(value.name, tuple(map(_get_fixed_size, value.shape[1:])), dtype))
        super().__init__(str(path), inputs)
        self._batch_size = _get_fixed_size(self._session.get_inputs()[0].shape[0])

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A session keeps nothing between runs.

    def get_weights(self) -> list[np.ndarray]:
        """Return the graph's stored arrays as float32."""
        tensors = list_stored_tensors(self._model.graph).values()
        return [onnx.numpy_helper.to_array(tensor).astype(np.float32) for tensor in tensors]

    def measure_size(self) -> ModelSize:
        """Count the graph's parameters and bytes."""
        return measure_graph_size(self._model.graph)

    def _make_feeds(self, arrays: list[np.ndarray], start: int, size: int) -> dict[str, np.ndarray]:
        """Return `size` rows of each input from `start`. The last row is repeated to fill a fixed batch."""
        rows = np.arange(start, start + size).clip(max=len(arrays[0]) - 1)
        return {spec.name: array[rows] for spec, array in zip(self.inputs, arrays, strict=True)}

    def _run_arrays(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        sample_count = len(arrays[0])
        batch_size = self._batch_size or sample_count
        names = [value.name for value in self._session.get_outputs()]
        batches = []
        for start in range(0, sample_count, batch_size):
            results = self._session.run(names, self._make_feeds(arrays, start, batch_size))
            outputs = dict(zip(names, results, strict=True))
            self._check_batch_axis(outputs, batch_size)
            batches.append(outputs)
        return {name: np.concatenate([outputs[name] for outputs in batches])[:sample_count] for name in names}

    def _trace_shapes(self, names: list[str], feeds: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the named tensors in one run. ONNX's shape inference lacks onnxruntime's operators."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        shape_names = [f"commbench.shape.{name}" for name in names]
        for name, shape_name in zip(names, shape_names, strict=True):
            model.graph.node.append(onnx.helper.make_node("Shape", [name], [shape_name]))
            model.graph.output.append(onnx.ValueInfoProto(name=shape_name))
        shapes = _session(model).run(shape_names, feeds) if names else []
        return {name: tuple(shape.tolist()) for name, shape in zip(names, shapes, strict=True)}

    def _count_macs(self, arrays: list[np.ndarray]) -> MacCount:
        graph = self._model.graph
        batch_size = self._batch_size or len(arrays[0])
        shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        computed_names = sorted(list_shape_dependencies(graph) - set(shapes))
        shapes |= self._trace_shapes(computed_names, self._make_feeds(arrays, 0, batch_size))
        count = count_graph_macs(graph, shapes)
        return MacCount(count.macs * len(arrays[0]) // batch_size, count.omitted)
