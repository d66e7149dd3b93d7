"""The multiply-accumulates (MACs) of each TensorFlow operator in a traced Keras model."""

import math
from collections.abc import Callable
from typing import Any

from commbench.exported.macs import CONTROL_FLOW, count_einsum_macs
from commbench.harness.costs import MacCount

# Operators without a matrix product, convolution or attention.
_MAC_FREE_GROUPS = {
    "elementwise": """Abs Acos Acosh Add AddN AddV2 Angle Asin Asinh Atan Atan2 Atanh BiasAdd BitwiseAnd BitwiseOr
        BitwiseXor Ceil ClipByValue Complex ComplexAbs Conj Cos Cosh Div DivNoNan Equal Erf Erfc Exp Expm1 Floor
        FloorDiv FloorMod Greater GreaterEqual Imag Invert IsFinite IsInf IsNan LeftShift Less LessEqual Log Log1p
        LogicalAnd LogicalNot LogicalOr Maximum Minimum Mod Mul MulNoNan Neg NotEqual Pow Real RealDiv Reciprocal
        RightShift Rint Round Rsqrt Select SelectV2 Sign Sin Sinh Sqrt Square SquaredDifference Sub Tan TruncateDiv
        Xdivy Xlogy""",
    "activation": "Elu LeakyRelu LogSoftmax Relu Relu6 Selu Sigmoid Softmax Softplus Softsign Tanh",
    "normalization": "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 LRN",
    "reduction": "All Any ArgMax ArgMin Bucketize Cumprod Cumsum EuclideanNorm Max Mean Min Prod Sum",
    "resampling": """AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2 ResizeArea ResizeBicubic ResizeBilinear
        ResizeNearestNeighbor ScaleAndTranslate""",
    "copying": """BatchToSpaceND Bitcast BroadcastTo Cast ConcatV2 ConjugateTranspose DepthToSpace ExpandDims
        ExtractImagePatches GatherNd GatherV2 Identity IdentityN MatrixBandPart MatrixDiagPartV3 MatrixDiagV3
        MatrixSetDiagV3 MirrorPad OneHot Pack Pad PadV2 Reshape ResourceGather ReverseSequence ReverseV2 Roll ScatterNd
        Slice SpaceToBatchND SpaceToDepth Split SplitV Squeeze StridedSlice TensorListFromTensor TensorListGetItem
        TensorListReserve TensorListSetItem TensorListStack TensorScatterUpdate Tile Transpose Unpack Where""",
    "creation": """Const Fill OnesLike RandomStandardNormal RandomUniform Range StatelessRandomGetKeyCounter
        StatelessRandomNormalV2 StatelessRandomUniformV2 ZerosLike""",
    "quantization": """Dequantize FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
        QuantizeAndDequantizeV2 QuantizeAndDequantizeV4 QuantizeV2""",
    "metadata": """Assert BroadcastArgs CheckNumerics EnsureShape NoOp Placeholder PlaceholderWithDefault Rank
        ReadVariableOp Shape ShapeN Size StopGradient""",
}
_MAC_FREE = frozenset(name for names in _MAC_FREE_GROUPS.values() for name in names.split())
# Labels in `macs_omit` for families of operators. Any other operator that cannot be counted is named itself.
_FAMILY_LABELS = {
    **{f"{prefix}FFT{suffix}": "FFTs" for prefix in ("", "I", "R", "IR") for suffix in ("", "2D", "3D")},
    **dict.fromkeys(("Cholesky", "MatrixInverse", "MatrixSolve", "Qr", "SelfAdjointEigV2", "Svd"), "decompositions"),
    "TopKV2": "searches",
    **dict.fromkeys(("Case", "If", "While", "StatelessCase", "StatelessIf", "StatelessWhile"), CONTROL_FLOW),
}
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def _count_product(operation: Any) -> int:
    is_transposed = operation.get_attr("transpose_a" if operation.type == "MatMul" else "adj_x")
    return int(math.prod(operation.outputs[0].shape) * operation.inputs[0].shape[-2 if is_transposed else -1])


def _count_convolution(operation: Any) -> int:
    return int(math.prod(operation.outputs[0].shape) * math.prod(operation.inputs[1].shape[:-1]))


def _count_depthwise_convolution(operation: Any) -> int:
    return int(math.prod(operation.outputs[0].shape) * math.prod(operation.inputs[1].shape[:-2]))


def _count_transposed_convolution(operation: Any) -> int:
    return int(math.prod(operation.inputs[2].shape) * math.prod(operation.inputs[1].shape[:-1]))


def _count_einsum(operation: Any) -> int | None:
    shapes = [tensor.shape.as_list() for tensor in operation.inputs]
    return count_einsum_macs(operation.get_attr("equation").decode(), shapes, operation.outputs[0].shape.as_list())


_FORMULAS: dict[str, Callable[[Any], int | None]] = {
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _count_product),
    **dict.fromkeys(("Conv2D", "Conv3D"), _count_convolution),
    "DepthwiseConv2dNative": _count_depthwise_convolution,
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _count_transposed_convolution),
    "Einsum": _count_einsum,
}


def _count_operation_macs(operation: Any) -> MacCount:
    if operation.type in _MAC_FREE:
        return MacCount()
    if operation.type in _CALLS:  # A nested tf.function, as in a grouped convolution.
        return count_graph_macs(operation.graph._get_function(operation.get_attr("f").name).graph)
    has_static_shapes = all(tensor.shape.is_fully_defined() for tensor in (*operation.inputs, *operation.outputs))
    macs = _FORMULAS[operation.type](operation) if operation.type in _FORMULAS and has_static_shapes else None
    if macs is None:
        return MacCount(omitted=frozenset([_FAMILY_LABELS.get(operation.type, operation.type)]))
    return MacCount(macs * (4 if operation.outputs[0].dtype.is_complex else 1))


def _list_live_operations(graph: Any) -> set[Any]:
    """Return the operations that the outputs depend on. TensorFlow prunes the others before it runs a graph."""
    live = set()
    pending = [tensor.op for tensor in graph.outputs]
    while pending:
        operation = pending.pop()
        if operation not in live:
            live.add(operation)
            pending.extend(tensor.op for tensor in operation.inputs)
    return live


def count_graph_macs(graph: Any) -> MacCount:
    """Count one run of a traced function's graph, and name the operators that are left out."""
    return sum(map(_count_operation_macs, _list_live_operations(graph)), MacCount())
