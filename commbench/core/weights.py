"""A codec's weights file."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from commbench.core.console import say
from commbench.core.errors import CommbenchError
from commbench.core.parsing import validate
from commbench.core.provenance import WeightsNotes
from commbench.core.tensor_files import Tensors, load_tensors, raw_bytes, save_tensors

Dtype = Literal["float16", "float32"]
_SKETCHES = "commbench:sketches"
PACKED_WEIGHT_CLASSES = ("__torch__.torch.classes.quantized.", "__torch__.torch.classes.rnn.")
"""The prefixes of the TorchScript classes that `unpack_weights` reads."""


def as_real(state: Tensors) -> Tensors:
    """Complex tensors as pairs of reals, which unlike them can be stored in half precision."""
    return {
        name: torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        for name, tensor in state.items()
    }


def rounded(state: Tensors, dtype: Dtype) -> Tensors:
    """A copy on the CPU with the values that a weights file of that precision holds."""
    result = {}
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise CommbenchError(f"'{name}' in the state dict is not a tensor. Keep it in a buffer.")
        result[name] = value = value.detach().to("cpu", copy=True).resolve_conj()
        parts = torch.view_as_real(value) if value.is_complex() else value
        if dtype == "float16" and parts.is_floating_point():
            parts.copy_(parts.half())
        if not parts.isfinite().all():
            raise CommbenchError(f"'{name}' is not finite in {dtype}, so the weights were not saved.")
    return result


def write_weights(path: Path, state: Tensors, notes: WeightsNotes, dtype: Dtype) -> None:
    stored = as_real(rounded(state, dtype))
    if dtype == "float16":
        stored = {name: value.half() if value.is_floating_point() else value for name, value in stored.items()}
    complex_names = tuple(sorted(name for name, value in state.items() if value.is_complex()))
    store_weights(path, stored, notes.model_copy(update={"complex_names": complex_names}))


def store_weights(path: Path, tensors: Tensors, notes: WeightsNotes) -> None:
    """The inverse of `read_weights`."""
    sketches = {_SKETCHES: torch.frombuffer(bytearray(notes.sketches), dtype=torch.uint8)} if notes.sketches else {}
    save_tensors(path, tensors | sketches, notes.model_dump(mode="json"))


def read_weights(path: Path) -> tuple[Tensors, WeightsNotes]:
    tensors, notes = load_tensors(path)
    sketches = bytes(raw_bytes(tensors.pop(_SKETCHES))) if _SKETCHES in tensors else b""
    return tensors, validate(WeightsNotes, notes | {"sketches": sketches}, path)


def load_state(codec: nn.Module, tensors: Tensors) -> None:
    """`load_state_dict`, in which a buffer that is only a placeholder takes the size that training gave it."""
    for name, value in tensors.items():
        owner, _, leaf = name.rpartition(".")
        with suppress(AttributeError, KeyError):
            buffer = (module := codec.get_submodule(owner))._buffers[leaf]
            if buffer is None or (buffer.numel() <= 1 and buffer.shape != value.shape):
                dtype = torch.promote_types(value.dtype, torch.float32) if value.is_floating_point() else value.dtype
                setattr(module, leaf, value.to(value.device if buffer is None else buffer.device, dtype, copy=True))
    codec.load_state_dict(tensors)


def _state_for(codec: nn.Module, path: Path) -> tuple[Tensors, WeightsNotes]:
    tensors, notes = read_weights(path)
    if notes.codec_class not in [parent.__name__ for parent in type(codec).__mro__]:
        raise CommbenchError(f"{path} holds weights of {notes.codec_class}, not of {type(codec).__name__}.")
    # Files from before 0.3 do not list their complex tensors.
    listed = {*notes.complex_names, *(name for name, value in codec.state_dict().items() if value.is_complex())}
    for name in listed & set(tensors):
        if tensors[name].shape[-1:] == (2,):
            tensors[name] = torch.view_as_complex(
                tensors[name].to(torch.promote_types(tensors[name].dtype, torch.float32))
            )
    return tensors, notes


def restore_weights(codec: nn.Module, path: Path) -> None:
    tensors, notes = _state_for(codec, path)
    try:
        load_state(codec, tensors)
    except RuntimeError as error:
        origin = f"was trained on {notes.training.env_label}" if notes.training else "was saved"
        raise CommbenchError(
            f"{path} {origin} with options {notes.options}, and does not fit this model: "
            f"{str(error).splitlines()[:2][-1].strip()} Train it for this case with `commbench train`."
        ) from error


def transfer_weights(codec: nn.Module, path: Path) -> None:
    """Start from another environment's weights. Where a tensor's size differs, the overlap is copied."""
    tensors, _ = _state_for(codec, path)
    with suppress(RuntimeError):
        return load_state(codec, tensors)
    say(f"{path} does not fit this model exactly, so only the parts that overlap are copied.")
    for name, target in codec.state_dict().items():
        if name in tensors and tensors[name].ndim == target.ndim:
            overlap = tuple(slice(min(sizes)) for sizes in zip(target.shape, tensors[name].shape, strict=True))
            target[overlap] = tensors[name][overlap]


def unpack_weights(packed: Any) -> list[Tensor]:
    """Return the weights and biases in a packed parameter object of a quantized torch module."""
    if hasattr(packed, "unpack"):
        unpacked = packed.unpack()
        tensors = unpacked if isinstance(unpacked, tuple) else (unpacked,)
        return [tensor for tensor in tensors if tensor is not None]
    # A recurrent layer holds two linear layers. `RNNBase._weight_bias` of torch.ao reads them from the same index.
    linear_layers = packed.__getstate__()[0][4]
    return [tensor for layer in linear_layers for tensor in unpack_weights(layer)]


def _flatten_tensors(value: Any) -> list[Tensor]:
    """Return the tensors in a state dict entry. A quantized module's entry may be a tuple or a packed object."""
    if isinstance(value, Tensor):
        return [value.dequantize() if value.is_quantized else value]
    if isinstance(value, torch.ScriptObject) and value._type().qualified_name().startswith(PACKED_WEIGHT_CLASSES):
        value = unpack_weights(value)
    return [tensor for item in value for tensor in _flatten_tensors(item)] if isinstance(value, tuple | list) else []


def weights_fingerprint(codec: nn.Module) -> str | None:
    """A hash of the weights as loaded, wherever they came from."""
    state = codec.state_dict()
    tensors = [tensor for name in sorted(state) for tensor in _flatten_tensors(state[name])]
    checksum = hashlib.sha256()
    for tensor in tensors:
        checksum.update(raw_bytes(tensor))
    return checksum.hexdigest()[:16] if tensors else None
