"""ONNX encoders and decoders as codecs, under the same rules as any other."""

from pathlib import Path

from commbench.exported import ExportedCodec, ExportedCSICodec, ExportedImageCodec
from commbench.exported.quantizers import ValueBits, ValueRange
from commbench.onnx.network import OnnxNetwork
from commbench.tasks.csi.codec import CSISpec
from commbench.tasks.image.codec import ImageSpec


class _OnnxCodec(ExportedCodec):
    decoder_folder: str | None = None

    def load_weights(self, directory: Path) -> None:
        encoder = OnnxNetwork(Path(directory) / "encoder.onnx")
        decoder = OnnxNetwork(Path(self.decoder_folder or directory).expanduser() / "decoder.onnx")
        self._set_networks(encoder, decoder)


class OnnxImageCodec(_OnnxCodec, ExportedImageCodec):
    """`decoder` is the folder of `decoder.onnx`, if that is not with the encoder."""

    def __init__(self, spec: ImageSpec, decoder: str | None = None) -> None:
        super().__init__(spec)
        self.decoder_folder = decoder and str(decoder)


class OnnxCSICodec(_OnnxCodec, ExportedCSICodec):
    """An ONNX encoder and decoder for CSI feedback. An option that is None keeps the class attribute's value.

    Args:
        spec: The environment's CSI spec.
        bits: The budget.
        value_bits: The bits of each codeword value, or a mapping from an encoder output's name to them.
        value_range: The quantizer's (low, high), or a mapping from an encoder output's name to them.
        decoder: The directory of `decoder.onnx`, if that is not with the encoder.
        clip_values: Whether a value outside `value_range` is clipped. If not, it is an error.
    """

    counterparts = (OnnxImageCodec,)

    def __init__(
        self,
        spec: CSISpec,
        bits: int,
        value_bits: ValueBits | None = None,
        value_range: ValueRange = None,
        decoder: str | None = None,
        clip_values: bool | None = None,
    ) -> None:
        super().__init__(spec, bits)
        self.decoder_folder = decoder and str(decoder)
        self.value_bits = self.value_bits if value_bits is None else value_bits
        self.value_range = self.value_range if value_range is None else value_range
        self.clip_values = self.clip_values if clip_values is None else clip_values
