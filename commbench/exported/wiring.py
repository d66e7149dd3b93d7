"""How an encoder's outputs reach a decoder's inputs, and how the decoder's output is read."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from commbench.core.errors import CommbenchError
from commbench.exported.network import Network, OutputSpec, TensorSpec, describe_tensors
from commbench.exported.shapes import is_static, match_axes_or_flat


def _is_scalar(spec: TensorSpec) -> bool:
    return all(size == 1 for size in spec.shape) or spec.shape == (None,)


def find_snr_input(inputs: Sequence[TensorSpec], source_names: Sequence[str]) -> TensorSpec | None:
    """Return the input of an image model that takes the SNR, if it has one.

    It takes one value a sample, and is not named after one of the model's sources. It either has "snr" in its name,
    or is the last such input of a model with more inputs than sources.

    Args:
        inputs: The model's inputs.
        source_names: The names of the other tensors that the model is given.
    """
    candidates = [spec for spec in inputs if _is_scalar(spec) and spec.name not in source_names]
    named = [spec for spec in candidates if "snr" in spec.name.lower()]
    if named:
        return named[0]
    return candidates[-1] if candidates and len(inputs) > len(source_names) else None


def _pair_tensors(outputs: Sequence[OutputSpec], inputs: Sequence[TensorSpec]) -> list[tuple[OutputSpec, TensorSpec]]:
    """Pair outputs with inputs of the same name, and the remaining ones in order."""
    inputs_by_name = {spec.name: spec for spec in inputs}
    output_names = {spec.name for spec in outputs}
    remaining = (spec for spec in inputs if spec.name not in output_names)
    return [(output, inputs_by_name.get(output.name) or next(remaining)) for output in outputs]


def _format_size(spec: TensorSpec) -> str:
    return f"{spec} ({math.prod(spec.shape):,} values)" if is_static(spec.shape) else str(spec)


def connect_ends(
    encoder: Network,
    decoder: Network,
    codeword: Mapping[OutputSpec, Tensor],
    snr_input: TensorSpec | None = None,
) -> dict[TensorSpec, Tensor]:
    """Return the received codeword as the decoder's inputs, in the decoder's order.

    Args:
        encoder: The encoder, for error messages.
        decoder: The decoder.
        codeword: The received values of each encoder output, flat: [batch, value].
        snr_input: An input of the decoder that no output feeds.

    Raises:
        CommbenchError: The ends differ in their number of tensors, or in a tensor's shape or use of bool.
    """
    outputs = list(codeword)
    inputs = [spec for spec in decoder.inputs if spec != snr_input]
    if len(outputs) != len(inputs):
        raise CommbenchError(
            f"{encoder.label} returns {describe_tensors(outputs)}, and {decoder.label} takes "
            f"{describe_tensors(inputs)}. Export one decoder input for each encoder output."
        )
    connected = {}
    for output, target in _pair_tensors(outputs, inputs):
        shape = match_axes_or_flat(output.shape, target.shape)
        if shape is None:
            raise CommbenchError(
                f"{encoder.label} returns {_format_size(output)}, and {decoder.label} takes {_format_size(target)}. "
                "Export both ends with the same shape, or one of them with a flat shape of the same size."
            )
        if (output.dtype == np.bool_) != (target.dtype == np.bool_):
            raise CommbenchError(
                f"{encoder.label} returns '{output.name}' as {output.dtype}, and {decoder.label} takes "
                f"'{target.name}' as {target.dtype}. Export both ends with bool, or neither."
            )
        connected[target] = codeword[output].reshape(-1, *shape)
    return {spec: connected[spec] for spec in inputs}


def reshape_reconstruction(decoder: Network, output: Tensor, expected: tuple[int, ...], hint: str) -> Tensor:
    """Return the decoder's output as [batch, *expected].

    Raises:
        CommbenchError: The output has another size or axis order. `hint` ends the message.
    """
    given = tuple(output.shape[1:])
    if match_axes_or_flat(given, expected) is None:
        raise CommbenchError(
            f"{decoder.label} returns samples of shape {given}. Expected shape {expected}, "
            f"or flat with {math.prod(expected):,} values. {hint}"
        )
    return output.reshape(len(output), *expected)
