"""An ONNX model's costs survive fusion and quantization, and what cannot be counted is named."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.helper import make_graph, make_node
from onnx_graphs import save_graph
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

from commbench.harness.costs import MacCounter
from commbench.onnx.network import OnnxNetwork

INPUT_SHAPE = (8, 6, 6)
MACS = 16 * 4 * 4 * 8 * 9 + 256 * 64 + 64 * 32
PARAMETERS = 16 * 8 * 9 + 16 + 256 * 64 + 64 + 64 * 32


def make_weights(*shape):
    return torch.randn(shape).numpy()


def count_macs(path, sample_count=1):
    network = OnnxNetwork(path)
    with MacCounter() as counter:
        network(*(torch.rand(sample_count, *shape) for shape in network.input_shapes))
    return counter.macs, counter.uncounted


def list_operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.fixture
def float_model(tmp_path):
    nodes = [
        make_node("Conv", ["x", "kernel", "kernel_bias"], ["convolved"]),
        make_node("Relu", ["convolved"], ["features"]),
        make_node("Flatten", ["features"], ["flat"]),
        make_node("Gemm", ["flat", "hidden_weight", "hidden_bias"], ["affine"], transB=1),
        make_node("Tanh", ["affine"], ["hidden"]),
        make_node("MatMul", ["hidden", "weight"], ["y"]),
    ]
    shapes = {"kernel": (16, 8, 3, 3), "kernel_bias": (16,), "hidden_weight": (64, 256), "hidden_bias": (64,)}
    arrays = {name: make_weights(*shape) for name, shape in (shapes | {"weight": (64, 32)}).items()}
    return save_graph(tmp_path / "float.onnx", nodes, {"x": INPUT_SHAPE}, {"y": (32,)}, arrays)


def save_optimized(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return target


class CalibrationData:
    def __init__(self):
        self._batches = iter([{"x": make_weights(4, *INPUT_SHAPE)}])

    def get_next(self):
        return next(self._batches, None)


def save_quantized(source, target, mode, per_channel):
    if mode == "dynamic":
        quantize_dynamic(source, target, per_channel=per_channel, weight_type=QuantType.QUInt8)
    else:
        options = {"quant_format": QuantFormat[mode], "activation_type": QuantType.QUInt8}
        quantize_static(source, target, CalibrationData(), per_channel=per_channel, **options)
    return target


def test_fused_model_has_the_original_macs(float_model, tmp_path):
    fused = save_optimized(float_model, tmp_path / "fused.onnx")
    assert {"FusedConv", "FusedGemm"} <= list_operators(fused)
    assert count_macs(fused) == (MACS, set())


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("mode", "operator"), [("QOperator", "QGemm"), ("QDQ", "DequantizeLinear"), ("dynamic", "MatMulInteger")]
)
def test_int8_model_has_the_original_counts_and_a_quarter_of_the_bytes(
    float_model, tmp_path, mode, operator, per_channel
):
    quantized = save_quantized(float_model, tmp_path / "int8.onnx", mode, per_channel)
    assert operator in list_operators(quantized)
    for path in (quantized, save_optimized(quantized, tmp_path / "fused.onnx")):
        size = OnnxNetwork(path).measure_size()
        assert count_macs(path) == (MACS, set())
        assert size.parameter_count == PARAMETERS
        assert PARAMETERS < size.byte_count < 1.1 * PARAMETERS


def test_4_bit_matrix_counts_each_value_and_half_a_byte(tmp_path):
    node = make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", K=32, N=8, bits=4, block_size=32)
    arrays = {"w": np.zeros((8, 1, 16), np.uint8), "s": make_weights(8)}
    path = save_graph(tmp_path / "m.onnx", [node], {"x": (32,)}, {"y": (8,)}, arrays)
    size = OnnxNetwork(path).measure_size()
    assert (size.parameter_count, size.byte_count) == (32 * 8, 32 * 8 // 2 + 8 * 4)
    assert count_macs(path) == (32 * 8, set())


CONTRIB = {"domain": "com.microsoft"}


@pytest.mark.parametrize(
    ("operator", "attributes", "input_shapes", "weight_shapes", "expected"),
    [
        ("Einsum", {"equation": "...ij,jk->...ik"}, [(3, 5)], [(5, 7)], 3 * 5 * 7),
        ("Einsum", {"equation": "bij,bij->bij"}, [(3, 5), (3, 5)], [], 0),
        ("FusedMatMul", {"transA": 1, **CONTRIB}, [(5, 3)], [(5, 7)], 3 * 5 * 7),
        ("MultiHeadAttention", {"num_heads": 2, **CONTRIB}, [(3, 8), (5, 8), (5, 4)], [], 3 * 5 * 8 + 3 * 5 * 4),
        ("Attention", {"num_heads": 2, **CONTRIB}, [(3, 8)], [(8, 24), (24,)], 3 * 8 * 24 + 2 * 3 * 3 * 8),
    ],
)
def test_operator_macs_match_closed_form(tmp_path, operator, attributes, input_shapes, weight_shapes, expected):
    inputs = {f"x{index}": shape for index, shape in enumerate(input_shapes)}
    arrays = {f"w{index}": make_weights(*shape) for index, shape in enumerate(weight_shapes)}
    node = make_node(operator, [*inputs, *arrays], ["y"], **attributes)
    assert count_macs(save_graph(tmp_path / "m.onnx", [node], inputs, {"y": None}, arrays)) == (expected, set())


def test_lstm_counts_each_time_step(tmp_path):
    nodes = [
        make_node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        make_node("LSTM", ["steps", "w", "r"], ["", "state"], hidden_size=3),
        make_node("Transpose", ["state"], ["y"], perm=[1, 0, 2]),
    ]
    arrays = {"w": make_weights(1, 12, 5), "r": make_weights(1, 12, 3)}
    path = save_graph(tmp_path / "m.onnx", nodes, {"x": (7, 5)}, {"y": None}, arrays)
    assert count_macs(path) == (7 * 4 * 3 * (5 + 3), set())


def test_every_row_of_a_call_is_counted(float_model):
    """A codec that works on layers or tiles gets several rows for one sample."""
    assert count_macs(float_model, sample_count=4) == (4 * MACS, set())


def test_unknown_operator_is_named(tmp_path):
    node = make_node("AffineGrid", ["x", "size"], ["y"])
    path = save_graph(tmp_path / "m.onnx", [node], {"x": (2, 3)}, {"y": None}, {"size": np.array([1, 1, 4, 4])})
    assert count_macs(path) == (0, {"AffineGrid"})


@pytest.mark.parametrize(("operator", "expected"), [("MatMul", {"loops and branches"}), ("Add", set())])
def test_branch_is_named_only_if_it_holds_a_product(tmp_path, operator, expected):
    output = onnx.helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, None)
    branch = make_graph([make_node(operator, ["x", "x"], ["result"])], "branch", [], [output])
    node = make_node("If", ["condition"], ["y"], then_branch=branch, else_branch=branch)
    path = save_graph(tmp_path / "m.onnx", [node], {"x": (2, 2)}, {"y": None}, {"condition": np.array(True)})
    assert count_macs(path) == (0, expected)
