"""The multiply-accumulates (MACs) of each ONNX operator, including onnxruntime's fused and quantized ones."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from commbench.exported.macs import CONTROL_FLOW, count_einsum_macs
from commbench.harness.costs import MacCount
from commbench.onnx.nodes import get_attribute, list_subgraphs

# Operators without a matrix product, convolution or attention, in ONNX's and onnxruntime's domains.
_MAC_FREE_GROUPS = {
    "elementwise": """Abs Acos Acosh Add And Asin Asinh Atan Atanh BiasAdd BitShift BitwiseAnd BitwiseNot BitwiseOr
        BitwiseXor Ceil Clip ComplexMul ComplexMulConj Cos Cosh Div Equal Erf Exp Floor Greater GreaterOrEqual IsInf
        IsNaN Less LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal RotaryEmbedding Round Sign Sin Sinh
        Sqrt Sub Sum Tan Where Xor""",
    "activation": """BiasGelu BiasSoftmax BiasSplitGelu Celu Dropout Elu FastGelu Gelu HardSigmoid HardSwish Hardmax
        LeakyRelu LogSoftmax Mish PRelu QuickGelu Relu Selu Shrink Sigmoid Softmax Softplus Softsign Swish Tanh
        ThresholdedRelu""",
    "normalization": """BatchNormalization EmbedLayerNormalization GroupNorm GroupNormalization InstanceNormalization
        LRN LayerNormalization LpNormalization MeanVarianceNormalization RMSNormalization SimplifiedLayerNormalization
        SkipGroupNorm SkipLayerNormalization SkipSimplifiedLayerNormalization""",
    "reduction": """ArgMax ArgMin CumProd CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
        ReduceMin ReduceProd ReduceSum ReduceSumSquare Unique""",
    "resampling": """AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample LpPool MaxPool MaxUnpool
        NhwcMaxPool Resize Upsample""",
    "copying": """BitCast Cast CastLike CenterCropPad Col2Im Compress Concat ConcatFromSequence DepthToSpace Expand
        ExpandDims Flatten Gather GatherElements GatherND Identity NonZero OneHot Optional OptionalGetElement
        OptionalHasElement Pad ReorderInput ReorderOutput Reshape ReverseSequence Scatter ScatterElements ScatterND
        SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Shape Size Slice
        SpaceToDepth Split SplitToSequence Squeeze Tile Transpose Trilu Unsqueeze""",
    "creation": """Bernoulli BlackmanWindow Constant ConstantOfShape EyeLike HammingWindow HannWindow Multinomial
        RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range""",
    "quantization": """DequantizeLinear DynamicQuantizeLinear GatherBlockQuantized QLinearAdd QLinearAveragePool
        QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid
        QLinearSoftmax QLinearWhere QuantizeLinear""",
}
_MAC_FREE = frozenset(name for names in _MAC_FREE_GROUPS.values() for name in names.split())
# Labels in `macs_omit` for families of operators. Any other operator that cannot be counted is named itself.
_FAMILY_LABELS = {
    **dict.fromkeys(("DFT", "STFT", "Rfft", "Irfft"), "FFTs"),
    **dict.fromkeys(("Det", "Inverse"), "decompositions"),
    **dict.fromkeys(("TopK", "CDist"), "searches"),
    **dict.fromkeys(("If", "Loop", "Scan", "SequenceMap"), CONTROL_FLOW),
}


@dataclass(frozen=True)
class _Call:
    """A node with the shapes of its tensors in one run. An optional tensor that is absent has shape ()."""

    node: Any
    inputs: list[tuple[int, ...]]
    output: tuple[int, ...]


def _count_product(call: _Call) -> int:
    inner_axis = -1
    if get_attribute(call.node, "transA"):
        inner_axis = 0 if get_attribute(call.node, "transBatchA") else -2
    left = call.inputs[0]
    return math.prod(call.output) * (left[inner_axis] if len(left) > 1 else left[0])


def _count_convolution(weight_index: int, call: _Call) -> int:
    return math.prod(call.output) * math.prod(call.inputs[weight_index][1:])


def _count_transposed_convolution(call: _Call) -> int:
    return math.prod(call.inputs[0]) * math.prod(call.inputs[1][1:])


def _count_recurrent_layer(call: _Call) -> int:
    sequence, input_weights, state_weights = call.inputs[:3]
    return math.prod(sequence[:-1]) * (math.prod(input_weights) + math.prod(state_weights))


def _count_einsum(call: _Call) -> int | None:
    return count_einsum_macs(get_attribute(call.node, "equation").decode(), call.inputs, call.output)


def _count_attention(past_index: int, call: _Call) -> int | None:
    """Count attention over separate queries, keys and values, without a key cache."""
    if len(call.inputs) < 3 or not call.inputs[2] or any(call.inputs[past_index : past_index + 1]):
        return None
    query, key = call.inputs[:2]
    return (math.prod(query) + math.prod(call.output)) * key[-2]


def _count_projected_attention(past_index: int, call: _Call) -> int | None:
    """Count self-attention that includes the projection to queries, keys and values, without a key cache."""
    if any(call.inputs[past_index : past_index + 1]):
        return None
    batch_size, token_count, _ = call.inputs[0]
    weights = call.inputs[1]
    value_width = call.output[-1]
    query_width = (weights[1] - value_width) // 2
    return batch_size * token_count * (math.prod(weights) + token_count * (query_width + value_width))


def _count_attention_by_domain(call: _Call) -> int | None:
    """Count either of the two operators that are named `Attention`."""
    is_projected = call.node.domain == "com.microsoft"
    return _count_projected_attention(4, call) if is_projected else _count_attention(4, call)


_FORMULA_GROUPS: dict[Callable[[_Call], int | None], str] = {
    _count_product: """DynamicQuantizeMatMul FusedGemm FusedMatMul FusedMatMulActivation Gemm GemmFastGelu GemmFloat8
        MatMul MatMulBnb4 MatMulFpQ4 MatMulInteger MatMulInteger16 MatMulIntegerToFloat MatMulNBits QGemm QLinearMatMul
        TransposeMatMul""",
    partial(_count_convolution, 1): "Conv ConvInteger DeformConv FusedConv NhwcConv NhwcFusedConv",
    partial(_count_convolution, 3): "QLinearConv",
    _count_transposed_convolution: "ConvTranspose ConvTransposeWithDynamicPads",
    _count_recurrent_layer: "DynamicQuantizeLSTM GRU LSTM RNN",
    _count_einsum: "Einsum",
    _count_attention_by_domain: "Attention",
    partial(_count_attention, 6): "MultiHeadAttention",
    partial(_count_projected_attention, 8): "QAttention",
}
_FORMULAS = {name: formula for formula, names in _FORMULA_GROUPS.items() for name in names.split()}


def _is_mac_free(node: Any) -> bool:
    subgraphs = list_subgraphs(node)
    if subgraphs:
        return all(_is_mac_free(inner) for subgraph in subgraphs for inner in subgraph.node)
    return node.op_type in _MAC_FREE


def _count_node_macs(node: Any, shapes: Mapping[str, tuple[int, ...]]) -> MacCount:
    if _is_mac_free(node):
        return MacCount()
    macs = None
    if node.op_type in _FORMULAS:
        *inputs, output = [shapes[name] if name else () for name in (*node.input, node.output[0])]
        macs = _FORMULAS[node.op_type](_Call(node, inputs, output))
    if macs is None:
        return MacCount(omitted=frozenset([_FAMILY_LABELS.get(node.op_type, node.op_type)]))
    return MacCount(macs)


def list_shape_dependencies(graph: Any) -> set[str]:
    """Return the names of the tensors whose shapes `count_graph_macs` needs."""
    nodes = [node for node in graph.node if node.op_type in _FORMULAS]
    return {name for node in nodes for name in (*node.input, node.output[0]) if name}


def count_graph_macs(graph: Any, shapes: Mapping[str, tuple[int, ...]]) -> MacCount:
    """Count one run of a graph from the shapes that its tensors had, and name the operators that are left out."""
    return sum((_count_node_macs(node, shapes) for node in graph.node), MacCount())
