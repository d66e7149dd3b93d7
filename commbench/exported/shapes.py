"""Which reshapes between a model and its caller are safe. A reshape cannot undo a permutation of axes."""

import math
from typing import TypeGuard

Shape = tuple[int | None, ...]
"""The shape of one sample. None is an open size."""


def is_static(shape: Shape) -> TypeGuard[tuple[int, ...]]:
    """Check that a shape has no open size."""
    return None not in shape


def _drop_unit_axes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def match_axes(given: tuple[int, ...], expected: Shape) -> tuple[int, ...] | None:
    """Return `expected` with its open sizes filled in, or None unless it is `given` apart from axes of size 1."""
    if is_static(expected):
        return expected if _drop_unit_axes(given) == _drop_unit_axes(expected) else None
    if len(given) != len(expected):
        return None
    sizes_match = all(limit in (None, size) for size, limit in zip(given, expected, strict=True))
    return given if sizes_match else None


def match_axes_or_flat(given: tuple[int, ...], expected: Shape) -> tuple[int, ...] | None:
    """Match as `match_axes` does, and also accept equal sizes where either shape is flat and so has no axis order."""
    value_count = math.prod(given)
    if expected == (None,):
        return (value_count,)
    is_flat = min(len(_drop_unit_axes(given)), len(_drop_unit_axes(expected))) <= 1
    if is_flat and is_static(expected) and math.prod(expected) == value_count:
        return expected
    return match_axes(given, expected)
