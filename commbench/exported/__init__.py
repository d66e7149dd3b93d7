"""What Keras and ONNX codecs share: the steps before, between and after the two models."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from commbench.core.codec import Codec
from commbench.core.devices import seeded_generator
from commbench.core.errors import CommbenchError
from commbench.exported.network import Network, OutputSpec, TensorSpec, describe_tensors
from commbench.exported.quantizers import Quantizer, ValueBits, ValueRange, build_quantizers
from commbench.exported.wiring import connect_ends, find_snr_input, reshape_reconstruction
from commbench.harness.model_size import ExternalWeights
from commbench.nn.mimo import lmmse, normalise_power
from commbench.tasks.csi.codec import CSICodec
from commbench.tasks.image.codec import ImageCodec
from commbench.tasks.image.link import LinkState
from commbench.tasks.image.task import channel_uses_of


class ExportedCodec(Codec):
    """A codec whose two ends are models of another library."""

    encoder: Network
    decoder: Network

    def _set_networks(self, encoder: Network, decoder: Network) -> None:
        self.encoder = encoder
        self.decoder = decoder
        weights = [*encoder.get_weights(), *decoder.get_weights()]
        self.exported = ExternalWeights(weights, encoder.measure_size() + decoder.measure_size())


def _round_for_input(values: Tensor, spec: TensorSpec) -> Tensor:
    """Round dequantized values if the decoder takes integers."""
    # Ties go down, because the quantizer cell [n, n + 1) of an integer n is reconstructed as n + 0.5.
    return (values - 0.5).ceil().long() if spec.dtype.kind in "iu" else values


class ExportedCSICodec(ExportedCodec, CSICodec):
    """A CSI codec whose codeword is all of the encoder's outputs. Together they must fit the budget.

    Each output goes to the decoder input of the same name, and the others go in order. A bool costs one bit.
    The decoder's first output is the reconstruction.
    """

    value_bits: ValueBits = 32
    """The bits of each value, or a mapping from an output's name to them. 32 sends float32, and fewer quantize
    uniformly over `value_range`. With 16 and no `value_range`, a float16 output is sent as float16."""
    value_range: ValueRange = None
    """The quantizer's (low, high), or a mapping from an output's name to them. The default is (0, 1)."""
    clip_values: bool = False
    """Whether a value outside `value_range` is clipped. If not, it is an error."""

    def to_input(self, h: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Convert channels to the encoder's input. Override it for a model with its own pre-processing.

        Args:
            h: complex64 [batch, rx, tx, subcarrier].

        Returns:
            The encoder's input, or a tuple of its inputs. The default is float32 [batch, rx, tx, subcarrier, 2].
        """
        return torch.view_as_real(h)

    def from_output(self, output: Tensor) -> Tensor:
        """Convert the decoder's output to channels. Override it for a model with another output layout.

        Args:
            output: By default float32 [batch, rx, tx, subcarrier, 2], or the same values flat.

        Returns:
            complex64 [batch, rx, tx, subcarrier].

        Raises:
            CommbenchError: `output` has another shape.
        """
        hint = "Export it with the real and imaginary parts on the last axis, or override from_output in a subclass."
        parts = reshape_reconstruction(self.decoder, output, (*self.spec.shape, 2), hint)
        return torch.view_as_complex(parts.contiguous())

    def encode(self, h: Tensor) -> Tensor:
        """Run the encoder and pack its outputs, in order, into the payload."""
        outputs = self.encoder.run(*self._prepare_inputs(h))
        fields = []
        for spec, quantizer in self._build_quantizers().items():
            values = outputs[spec.name]
            if values.shape[1:] != spec.shape:
                raise CommbenchError(
                    f"{self.encoder.label} returned {spec} for one input and of shape {tuple(values.shape[1:])} for "
                    "another. Export it with a codeword of fixed shape."
                )
            fields.append(quantizer.pack(values.reshape(len(h), -1)))
        return torch.cat(fields, 1)

    def decode(self, payload: Tensor) -> Tensor:
        """Unpack the encoder's outputs from the payload and run the decoder on them."""
        codeword = {}
        start = 0
        for spec, quantizer in self._build_quantizers().items():
            end = start + spec.value_count * quantizer.bits
            codeword[spec] = quantizer.unpack(payload[:, start:end])
            start = end
        inputs = connect_ends(self.encoder, self.decoder, codeword)
        rounded = [_round_for_input(values, spec) for spec, values in inputs.items()]
        return self.from_output(self.decoder(*rounded))

    def _prepare_inputs(self, h: Tensor) -> tuple[Tensor, ...]:
        inputs = self.to_input(h)
        return (inputs,) if isinstance(inputs, Tensor) else inputs

    def _make_example(self) -> tuple[Tensor, ...]:
        # Not zeros, on which a subclass's normalization could fail.
        h = torch.randn(1, *self.spec.shape, dtype=torch.complex64, generator=seeded_generator(0))
        return self._prepare_inputs(h)

    def _build_quantizers(self) -> dict[OutputSpec, Quantizer]:
        outputs = self.encoder.infer_outputs(self._make_example)
        return build_quantizers(outputs, self.value_bits, self.value_range, self.clip_values)


def _insert_snr(
    network: Network, snr_input: TensorSpec | None, inputs: Sequence[Tensor], snr_db: Tensor
) -> list[Tensor]:
    """Return a model's inputs, with the SNR at the index of `snr_input` if it has one."""
    all_inputs = list(inputs)
    if snr_input is not None:
        unit_axes = [1] * len(snr_input.shape)
        all_inputs.insert(network.inputs.index(snr_input), snr_db.reshape(-1, *unit_axes))
    return all_inputs


def _get_snr_db(state: LinkState) -> Tensor:
    return -10 * state.noise_power.log10()


class ExportedImageCodec(ExportedCodec, ImageCodec):
    """An open-loop image codec with a stream on each antenna. Override `encode` and `decode` to precode.

    The encoder maps images [batch, height, width, 3] in 0..1 to one or more outputs with 2 × tx × uses values in all,
    in real and imaginary pairs. The decoder gets their LMMSE estimates, at unit power, and its first output is the
    images. Each output goes to the decoder input of the same name, and the others go in order. A model with one more
    input, of one value a sample, gets the SNR in dB there, as ADJSCC's do.
    """

    def encode(self, images: Tensor, state: LinkState) -> Tensor:
        """Run the encoder and send all of its outputs, in order, as symbols of unit power."""
        outputs = self.encoder.run(*self._prepare_inputs(images, _get_snr_db(state)))
        values = torch.cat([output.reshape(len(images), -1).float() for output in outputs.values()], 1)
        self._check_value_count(values.shape[1], channel_uses_of(self.spec, images.shape[1:]))
        return normalise_power(torch.view_as_complex(values.reshape(len(images), self.spec.num_tx, -1, 2)))

    def decode(self, received: Tensor, state: LinkState) -> Tensor:
        """Estimate the encoder's outputs from the received symbols and run the decoder on them."""
        assert state.h is not None
        outputs = self.encoder.infer_outputs(self._make_example)
        value_counts = [spec.value_count for spec in outputs]
        self._check_value_count(sum(value_counts), received.shape[2])
        streams, _ = lmmse(state.h / math.sqrt(self.spec.num_tx), received, state.noise_power)
        estimates = torch.view_as_real(streams).flatten(1).split(value_counts, 1)
        snr_input = find_snr_input(self.decoder.inputs, [spec.name for spec in outputs])
        inputs = connect_ends(self.encoder, self.decoder, dict(zip(outputs, estimates, strict=True)), snr_input)
        output = self.decoder(*_insert_snr(self.decoder, snr_input, list(inputs.values()), _get_snr_db(state)))
        channel_count, height, width = self.spec.image_shape
        hint = "Export it with the color channels on the last axis, or override decode in a subclass."
        return reshape_reconstruction(self.decoder, output, (height, width, channel_count), hint).movedim(3, 1)

    def _prepare_inputs(self, images: Tensor, snr_db: Tensor) -> list[Tensor]:
        snr_input = find_snr_input(self.encoder.inputs, ["images"])
        return _insert_snr(self.encoder, snr_input, [images.movedim(1, 3)], snr_db)

    def _make_example(self) -> list[Tensor]:
        return self._prepare_inputs(torch.zeros(1, *self.spec.image_shape), torch.zeros(1))

    def _check_value_count(self, value_count: int, use_count: int) -> None:
        expected_count = 2 * self.spec.num_tx * use_count
        if value_count != expected_count:
            outputs = self.encoder.infer_outputs(self._make_example)
            raise CommbenchError(
                f"{self.encoder.label} returns {value_count:,} values ({describe_tensors(outputs)} for images of shape "
                f"{self.spec.image_shape}), and the link carries {expected_count:,}: 2 × {self.spec.num_tx} antennas × "
                f"{use_count:,} channel uses. Export it for this image size and bandwidth_ratio."
            )
