"""A codec's size: its parameter count and its bytes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from commbench.core.codec import Codec
from commbench.core.weights import PACKED_WEIGHT_CLASSES, unpack_weights

# The attributes in which torch's quantized modules keep packed weights. A scripted module does not list them.
_PACKED_ATTRIBUTES = ("_packed_params", "_packed_weight", "_packed_weight_ih", "_packed_weight_hh", "param")


@dataclass(frozen=True)
class ModelSize:
    """The size of a model, or of a part of one."""

    parameter_count: int = 0
    """Real numbers in the parameters, and in stored matrices such as a codebook or a fitted transform."""
    byte_count: int = 0
    """Bytes in every stored array, which includes running statistics and quantization scales."""

    def __add__(self, other: "ModelSize") -> "ModelSize":
        return ModelSize(self.parameter_count + other.parameter_count, self.byte_count + other.byte_count)


class ExternalWeights(nn.ParameterList):
    """A copy of the weights of a model that runs outside torch, for the fingerprint, with that model's own size."""

    def __init__(self, arrays: Iterable[np.ndarray], size: ModelSize) -> None:
        super().__init__(nn.Parameter(torch.tensor(array), requires_grad=False) for array in arrays)
        self.size = size


def _count_bytes(array: Tensor | np.ndarray) -> int:
    if isinstance(array, np.ndarray):
        return array.nbytes
    if hasattr(array, "__tensor_flatten__"):  # A wrapper subclass, as in torchao, reports the float dtype.
        inner_names, _ = array.__tensor_flatten__()
        return sum(_count_bytes(getattr(array, name)) for name in inner_names)
    byte_count = array.numel() * array.element_size()
    if array.is_quantized and array.qscheme() != torch.per_tensor_affine:
        byte_count += array.q_per_channel_scales().nbytes + array.q_per_channel_zero_points().nbytes
    return byte_count


def _is_converted_parameter(value: object) -> bool:
    """Check for a tensor in a quantized or MKL-DNN layout, which torch cannot keep in an `nn.Parameter`."""
    return isinstance(value, Tensor) and (value.is_quantized or value.is_mkldnn)


def _measure_array(array: Tensor | np.ndarray) -> ModelSize:
    is_parameter = isinstance(array, nn.Parameter) or array.ndim > 1 or _is_converted_parameter(array)
    real_count = math.prod(array.shape) * (2 if "complex" in str(array.dtype) else 1)
    return ModelSize(real_count if is_parameter else 0, _count_bytes(array))


def _find_packed_objects(module: nn.Module) -> list[Any]:
    values = [getattr(module, name, None) for name in _PACKED_ATTRIBUTES]
    return [value for value in values if isinstance(value, torch.ScriptObject)]


def _declares_float16(module: nn.Module) -> bool:
    return any(vars(module).get(name) is torch.float16 for name in ("dtype", "weight_dtype"))


def _measure_packed_weights(codec: Codec) -> Iterator[ModelSize]:
    # float16 matrices are unpacked as float32. Only an attribute of their module or its parent shows their dtype.
    half_roots = [module for module in codec.modules() if _declares_float16(module)]
    half_modules = {module for root in half_roots for module in root.modules()}
    for module in codec.modules():
        for packed in _find_packed_objects(module):
            for tensor in unpack_weights(packed):
                is_half = module in half_modules and tensor.ndim > 1
                yield ModelSize(tensor.numel(), _count_bytes(tensor.half() if is_half else tensor))


def _find_plain_arrays(codec: Codec) -> Iterable[Tensor | np.ndarray]:
    """Return each stored array once, except those of modules that are packed or external."""
    measured_separately = {
        name
        for name, module in codec.named_modules(remove_duplicate=False)
        if isinstance(module, ExternalWeights) or _find_packed_objects(module)
    }
    state = codec.state_dict(keep_vars=True)
    values = [value for key, value in state.items() if key.rpartition(".")[0] not in measured_separately]
    attributes = [value for module in codec.modules() for value in vars(module).values()]
    # A codec's own `load_weights` may leave its weights in plain attributes.
    values += attributes if codec.defines("load_weights") else filter(_is_converted_parameter, attributes)
    return {id(value): value for value in values if isinstance(value, Tensor | np.ndarray)}.values()


def _has_unreadable_weights(module: nn.Module) -> bool:
    # `torch.jit.freeze` turns every attribute, `training` included, into a constant of the graph.
    is_frozen = isinstance(module, torch.jit.RecursiveScriptModule) and not module._c.hasattr("training")
    class_names = [packed._type().qualified_name() for packed in _find_packed_objects(module)]
    return is_frozen or not all(name.startswith(PACKED_WEIGHT_CLASSES) for name in class_names)


def measure_model_size(codec: Codec) -> ModelSize | None:
    """Measure both ends of a codec. Quantization changes its bytes, and not its parameter count.

    Return None if some weights cannot be read, as in a frozen TorchScript module or a sparse packed layer.
    """
    if any(map(_has_unreadable_weights, codec.modules())):
        return None
    sizes = [_measure_array(array) for array in _find_plain_arrays(codec)]
    sizes += _measure_packed_weights(codec)
    sizes += [module.size for module in codec.modules() if isinstance(module, ExternalWeights)]
    return sum(sizes, ModelSize())
