"""How each output of a CSI encoder becomes payload bits, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from commbench.core.errors import CommbenchError
from commbench.exported.network import OutputSpec
from commbench.nn.bits import pack_floats, pack_integers, unpack_floats, unpack_integers

ValueBits = int | Mapping[str, int]
ValueRange = Sequence[float] | Mapping[str, Sequence[float]] | None

_DEFAULT_BITS = 32
_DEFAULT_RANGE = (0.0, 1.0)
# A runtime's tanh or sigmoid can pass its limit by rounding, so a range is widened by this many machine epsilons.
_RANGE_TOLERANCE_EPS = 4


class Quantizer(Protocol):
    """Converts values [batch, value] to bool [batch, value × bits] and back."""

    @property
    def bits(self) -> int: ...

    def pack(self, values: Tensor) -> Tensor: ...

    def unpack(self, payload: Tensor) -> Tensor: ...


class _BoolQuantizer:
    bits = 1

    def pack(self, values: Tensor) -> Tensor:
        return values

    def unpack(self, payload: Tensor) -> Tensor:
        return payload


class _Float32Quantizer:
    bits = 32

    def pack(self, values: Tensor) -> Tensor:
        return pack_floats(values)

    def unpack(self, payload: Tensor) -> Tensor:
        return unpack_floats(payload)


class _Float16Quantizer:
    bits = 16

    def pack(self, values: Tensor) -> Tensor:
        return pack_integers(values.view(torch.int16).long() & 0xFFFF, self.bits)

    def unpack(self, payload: Tensor) -> Tensor:
        return unpack_integers(payload, self.bits).to(torch.int16).view(torch.float16)


@dataclass(frozen=True)
class _UniformQuantizer:
    name: str
    bits: int
    low: float
    high: float
    clip_values: bool

    def pack(self, values: Tensor) -> Tensor:
        if values.isnan().any():
            raise CommbenchError(f"The encoder's output '{self.name}' contains NaN, which cannot be quantized.")
        if not self.clip_values:
            self._check_range(values)
        clipped = values.float().clamp(self.low, self.high)
        cells = ((clipped - self.low) / (self.high - self.low) * 2**self.bits).floor().long()
        return pack_integers(cells.clamp(0, 2**self.bits - 1), self.bits)

    def unpack(self, payload: Tensor) -> Tensor:
        cells = unpack_integers(payload, self.bits)
        return self.low + (cells + 0.5) * (self.high - self.low) / 2**self.bits

    def _check_range(self, values: Tensor) -> None:
        epsilon = torch.finfo(torch.float16 if values.dtype == torch.float16 else torch.float32).eps
        tolerance = _RANGE_TOLERANCE_EPS * epsilon * max(abs(self.low), abs(self.high))
        minimum, maximum = map(float, values.double().aminmax())
        if minimum < self.low - tolerance or maximum > self.high + tolerance:
            raise CommbenchError(
                f"The encoder's output '{self.name}' has values from {minimum:.6g} to {maximum:.6g}, outside "
                f"value_range = [{self.low:g}, {self.high:g}]. Set value_range to cover them. If the model was trained "
                "with a quantizer that clips, set clip_values (--option clip_values=true for the onnx codec)."
            )


def _select_setting(parameter: str, setting: Any, output: OutputSpec, outputs: Sequence[OutputSpec]) -> Any:
    """Return one output's value of a setting that is either shared or a mapping by output name."""
    if not isinstance(setting, Mapping):
        return setting
    names = [spec.name for spec in outputs]
    unknown_names = [name for name in setting if name not in names]
    if unknown_names:
        raise CommbenchError(f"{parameter} names {unknown_names}, but the encoder's outputs are {names}.")
    return setting.get(output.name)


def _parse_range(value_range: Any) -> tuple[float, float]:
    bounds = np.ravel(np.array(value_range, dtype=object))
    is_pair = len(bounds) == 2 and all(isinstance(bound, Real) and np.isfinite(float(bound)) for bound in bounds)
    if not is_pair or bounds[0] >= bounds[1]:
        raise CommbenchError(f"value_range is {value_range!r}. Expected two increasing numbers, as in [-1, 1].")
    return float(bounds[0]), float(bounds[1])


def _build_quantizer(output: OutputSpec, bits: Any, value_range: Any, clip_values: bool) -> Quantizer:
    if bits not in range(1, 33):
        raise CommbenchError(f"value_bits is {bits!r}. Expected an integer from 1 to 32.")
    low, high = _DEFAULT_RANGE if value_range is None else _parse_range(value_range)
    if output.dtype == np.bool_:
        return _BoolQuantizer()
    if bits == 32:
        return _Float32Quantizer()
    if bits == 16 and output.dtype == np.float16 and value_range is None:
        return _Float16Quantizer()
    return _UniformQuantizer(output.name, int(bits), low, high, clip_values)


def build_quantizers(
    outputs: Sequence[OutputSpec], value_bits: ValueBits, value_range: ValueRange, clip_values: bool
) -> dict[OutputSpec, Quantizer]:
    """Return the quantizer of each encoder output, for the settings that `ExportedCSICodec` documents.

    Raises:
        CommbenchError: A setting is invalid, or names an output that the encoder does not have.
    """
    if not isinstance(clip_values, bool):
        raise CommbenchError(f"clip_values is {clip_values!r}. Expected true or false.")
    quantizers = {}
    for output in outputs:
        bits = _select_setting("value_bits", value_bits, output, outputs)
        bounds = _select_setting("value_range", value_range, output, outputs)
        quantizers[output] = _build_quantizer(output, _DEFAULT_BITS if bits is None else bits, bounds, clip_values)
    return quantizers
