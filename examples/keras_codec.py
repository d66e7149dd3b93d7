"""A Keras encoder and decoder, trained by Keras and scored by commbench."""

from pathlib import Path

import keras
import torch
from torch import Tensor

import commbench
from commbench.keras import KerasCSICodec
from commbench.nn import from_angular_delay, to_angular_delay

SCALE = 10


class KerasDense(KerasCSICodec):
    """`--weights` holds encoder.keras and decoder.keras. The codeword is 36 values of 4 bits."""

    value_bits = 4
    value_range = (-1.0, 1.0)

    @classmethod
    def supports(cls, spec: commbench.CSISpec, point: float) -> bool:
        return point == 144

    def to_input(self, h: Tensor) -> Tensor:
        return torch.view_as_real(to_angular_delay(h, self.spec.delay_taps)).flatten(1) / SCALE

    def from_output(self, output: Tensor) -> Tensor:
        window = torch.view_as_complex(output.unflatten(1, (*self.spec.shape[:2], -1, 2)) * SCALE)
        return from_angular_delay(window, self.spec.shape[2])


if __name__ == "__main__":
    task, weights = commbench.load_task("cdl-8x2"), Path("runs/keras")
    inputs = KerasDense(task.spec, 144).to_input(task.draw(2_000)).numpy()
    encoder = keras.Sequential([keras.Input(inputs.shape[1:]), keras.layers.Dense(36, "tanh")])
    decoder = keras.Sequential([keras.Input((36,)), keras.layers.Dense(inputs.shape[1])])
    model = keras.Sequential([encoder, keras.layers.GaussianNoise(0.04), decoder])
    model.compile(keras.optimizers.Adam(5e-3), "mse")
    model.fit(inputs, inputs, epochs=10, verbose=0)
    weights.mkdir(parents=True, exist_ok=True)
    encoder.save(weights / "encoder.keras")
    decoder.save(weights / "decoder.keras")

    commbench.check(f"{__file__}:KerasDense", task, weights=weights)
    print(f"NMSE in dB: {commbench.evaluate(KerasDense, task, weights=weights).at(144).nmse_db:.2f}")
