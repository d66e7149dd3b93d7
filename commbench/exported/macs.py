"""What the ONNX and Keras operation counts share."""

import math
from collections.abc import Sequence

CONTROL_FLOW = "loops and branches"
"""The entry in `macs_omit` for a subgraph whose number of runs is not known."""


def _get_index_sizes(subscripts: str, shape: Sequence[int]) -> dict[str, int]:
    leading, _, trailing = subscripts.partition("...")
    return dict(zip(leading, shape, strict=False)) | dict(zip(trailing[::-1], shape[::-1], strict=False))


def count_einsum_macs(equation: str, shapes: Sequence[Sequence[int]], output_shape: Sequence[int]) -> int | None:
    """Count an einsum as a matrix product. Return None for over two operands, whose cost depends on their order."""
    if len(shapes) > 2:
        return None
    if len(shapes) == 1:
        return 0
    operands, _, output_subscripts = equation.replace(" ", "").partition("->")
    left, right = map(_get_index_sizes, operands.split(","), shapes)
    contracted_sizes = [size for index, size in left.items() if index in right and index not in output_subscripts]
    return math.prod(output_shape) * math.prod(contracted_sizes) if contracted_sizes else 0
