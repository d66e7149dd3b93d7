"""Keras encoders and decoders as codecs, under the same rules as any other."""

from pathlib import Path
from typing import Any

from commbench.core.errors import CommbenchError, missing_extra
from commbench.exported import ExportedCodec, ExportedCSICodec, ExportedImageCodec
from commbench.keras.network import KerasNetwork

try:
    import keras
except ImportError as error:
    raise missing_extra("A Keras codec", "tensorflow") from error


def load_keras_2(weights: Path, layers: Path | None = None, custom_objects: dict[str, Any] | None = None) -> Any:
    """A model from Keras 2's `.h5`, and its JSON if it has one. Keras 3 cannot read that JSON, so tf-keras does."""
    import tf_keras

    if layers is None:
        return tf_keras.models.load_model(weights, custom_objects, compile=False)
    model = tf_keras.models.model_from_json(layers.read_text(encoding="utf-8-sig"), custom_objects)
    model.load_weights(weights)
    return model


class _KerasCodec(ExportedCodec):
    encoder: KerasNetwork
    decoder: KerasNetwork

    def load_model(self, directory: Path, end: str) -> Any:
        """The Keras model of one end, "encoder" or "decoder". Override it for other files than these.

        It is `END.keras`, or as Keras 2 saved it: `END.h5`, beside `END.json` if that holds only the weights.
        """
        current, old, layers = (directory / f"{end}.{suffix}" for suffix in ("keras", "h5", "json"))
        if current.is_file():
            return keras.saving.load_model(current, compile=False)
        if not old.is_file():
            raise CommbenchError(f"There is no {current} or {old}. Save the {end} there, or override load_model.")
        return load_keras_2(old, layers if layers.is_file() else None)

    def load_weights(self, directory: Path) -> None:
        encoder = KerasNetwork(lambda: self.load_model(Path(directory), "encoder"), str(Path(directory) / "encoder"))
        decoder = KerasNetwork(lambda: self.load_model(Path(directory), "decoder"), str(Path(directory) / "decoder"))
        self._set_networks(encoder, decoder)


class KerasCSICodec(_KerasCodec, ExportedCSICodec):
    """A Keras encoder and decoder on a CSI board."""


class KerasImageCodec(_KerasCodec, ExportedImageCodec):
    """A Keras encoder and decoder on an image board."""
