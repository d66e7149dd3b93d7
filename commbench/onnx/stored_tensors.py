"""The parameters and bytes of an ONNX graph."""

import math
from typing import Any

import onnx

from commbench.harness.model_size import ModelSize
from commbench.onnx.nodes import get_attribute, list_subgraphs

# The indices of the inputs that are scales, zero points or group indices. They are stored, but are not parameters.
_QUANTIZATION_INPUTS = {
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (1, 2)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), (1, 2, 4, 5, 6, 7)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul"), (2, 3)),
    "DynamicQuantizeLSTM": (8, 9, 10, 11),
    "GatherBlockQuantized": (2, 3),
    "MatMulBnb4": (2,),
    "MatMulIntegerToFloat": (2, 3, 4, 5),
    "MatMulNBits": (2, 3, 4),
    "QAttention": (3, 4, 6, 7),
    "QGemm": (1, 2, 4, 5, 7, 8),
}
# Their second input is a K × N matrix with several values in each byte.
_PACKED_PRODUCTS = ("MatMulNBits", "MatMulBnb4")


def list_stored_tensors(graph: Any) -> dict[str, Any]:
    """Return initializers and constants by name, without scalars, bool masks and the int64 tensors that give shapes."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: get_attribute(node, "value") for node in graph.node if node.op_type == "Constant"}
    excluded_types = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
    return {
        name: tensor
        for name, tensor in tensors.items()
        if tensor is not None and tensor.dims and tensor.data_type not in excluded_types
    }


def _list_graphs(graph: Any) -> list[Any]:
    """Return a graph and all of its nested subgraphs."""
    subgraphs = [subgraph for node in graph.node for subgraph in list_subgraphs(node)]
    return [graph, *(nested for subgraph in subgraphs for nested in _list_graphs(subgraph))]


def _find_quantization_tensors(nodes: list[Any]) -> set[str]:
    # Dynamic quantization multiplies a weight's scale by the input's in a plain `Mul`.
    input_scales = {node.output[1] for node in nodes if node.op_type == "DynamicQuantizeLinear"}
    names: set[str] = set()
    for node in nodes:
        indices = _QUANTIZATION_INPUTS.get(node.op_type, ())
        names.update(name for index, name in enumerate(node.input) if index in indices)
        if node.op_type == "Mul" and input_scales.intersection(node.input):
            names.update(node.input)
    return names


def _count_bytes(tensor: Any) -> int:
    # Converted to `raw_data`, in which 4-bit types are packed. A file may hold the values in a wider, typed field.
    return len(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data)


def measure_graph_size(graph: Any) -> ModelSize:
    """Count the parameters and bytes of a graph and its subgraphs. Quantization does not change the parameters."""
    graphs = _list_graphs(graph)
    nodes = [node for subgraph in graphs for node in subgraph.node]
    parameter_counts = dict.fromkeys(_find_quantization_tensors(nodes), 0)
    for node in nodes:
        if node.op_type in _PACKED_PRODUCTS:
            parameter_counts[node.input[1]] = get_attribute(node, "K") * get_attribute(node, "N")
    size = ModelSize()
    for subgraph in graphs:
        for name, tensor in list_stored_tensors(subgraph).items():
            size += ModelSize(parameter_counts.get(name, math.prod(tensor.dims)), _count_bytes(tensor))
    return size
