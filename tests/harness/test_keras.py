import numpy as np
import pytest
import torch

import commbench
from commbench.harness.costs import MacCounter

keras = pytest.importorskip("keras", reason="the tensorflow extra is not installed")
tf = pytest.importorskip("tensorflow")

from commbench.keras import KerasCSICodec, KerasImageCodec  # noqa: E402
from commbench.keras.network import KerasNetwork  # noqa: E402


def save(folder, encoder, decoder):
    encoder.save(folder / "encoder.keras")
    decoder.save(folder / "decoder.keras")
    return folder


@pytest.fixture(scope="module")
def tiny():
    return commbench.load_task("cdl-8x2", settings={"subcarriers": 4, "delay_taps": 4, "test_samples": 20})


@pytest.fixture
def identity(tmp_path):
    """Dense layers that pass a tiny channel's 128 values through."""
    layers = [keras.layers.Dense(128, kernel_initializer="identity") for _ in range(2)]
    encoder = keras.Sequential([keras.Input((2, 8, 4, 2)), keras.layers.Flatten(), layers[0]])
    return save(tmp_path, encoder, keras.Sequential([keras.Input((128,)), layers[1]]))


def test_float_codewords_cost_32_bits_a_value_and_the_work_is_counted(tiny, identity):
    point = commbench.evaluate(KerasCSICodec, tiny, bits=4096, weights=identity).at(4096)
    assert (point.nmse_db, point.mean_bits) == (-200, 4096)
    assert (point.parameters, point.encoder_macs, point.decoder_macs) == (2 * 128 * 129, 128**2, 128**2)
    with pytest.raises(commbench.RuleViolation, match="4096 bits, over the budget of 4095"):
        commbench.evaluate(KerasCSICodec, tiny, bits=4095, weights=identity)


def test_a_quantised_codeword_has_a_uniform_quantisers_error(tiny, identity):
    class EightBits(KerasCSICodec):
        value_bits, value_range = 8, (-8.0, 8.0)

    h = tiny.draw(100)
    codec = commbench.load_codec(EightBits, tiny, bits=1024, weights=identity)
    error = torch.view_as_real(codec.decode(codec.encode(h)) - h)
    assert error.square().mean() == pytest.approx((16 / 256) ** 2 / 12, rel=0.05)


def test_a_missing_or_corrupt_model_is_named(tiny, identity):
    (identity / "decoder.keras").write_bytes(b"not a model")
    with pytest.raises(commbench.CommbenchError, match=r"decoder\.keras"):
        commbench.load_codec(KerasCSICodec, tiny, bits=4096, weights=identity)
    (identity / "encoder.keras").unlink()
    with pytest.raises(commbench.CommbenchError, match=r"There is no .*encoder\.keras"):
        commbench.load_codec(KerasCSICodec, tiny, bits=4096, weights=identity)


def test_an_image_model_crosses_the_link_and_is_told_the_snr(image_task, tmp_path):
    encoder = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Conv2D(16, 4, 4)])
    latent, snr = keras.Input((8, 8, 16)), keras.Input((1,))
    images = keras.layers.Conv2DTranspose(3, 4, 4)(latent) + keras.layers.Reshape((1, 1, 1))(snr)
    decoder, task = keras.Model([latent, snr], images), image_task()
    codec = commbench.load_codec(KerasImageCodec, task, weights=save(tmp_path, encoder, decoder))
    images, link = task.draw(3), task.draw_state(3, snr_db=70, seed=0)
    sent = np.array(encoder(images.movedim(1, 3).numpy()))
    sent /= np.sqrt(2 * np.square(sent).mean((1, 2, 3), keepdims=True))
    expected = np.array(decoder([sent, np.full((3, 1), 70, np.float32)]))
    assert np.allclose(codec(images, link).movedim(1, 3), expected, atol=0.02)
    point = commbench.evaluate(codec, task, snr_db=10).at(10)
    assert point.encoder_macs == 8 * 8 * 16 * 48 == pytest.approx(point.decoder_macs, rel=0.2)


def test_a_keras_2_json_and_its_h5_are_scored(tiny, tmp_path):
    import tf_keras

    for end, shape in (("encoder", (2, 8, 4, 2)), ("decoder", (128,))):
        layers = [tf_keras.layers.Flatten(), tf_keras.layers.LeakyReLU(1.0), tf_keras.layers.Dense(128)]
        model = tf_keras.Sequential([tf_keras.Input(shape), *layers])
        model.set_weights([np.eye(128), np.zeros(128)])
        (tmp_path / f"{end}.json").write_text(model.to_json())
        model.save_weights(tmp_path / f"{end}.h5")
    point = commbench.evaluate(KerasCSICodec, tiny, bits=4096, weights=tmp_path).at(4096)
    assert (point.nmse_db, point.parameters, point.encoder_macs) == (-200, 2 * 128 * 129, 128**2)


def count_macs(model):
    network = KerasNetwork(lambda: model, "model")
    with MacCounter() as counter:
        network(torch.rand(1, *network.input_shapes[0]))
    return counter.macs, counter.uncounted


@pytest.mark.parametrize(("mode", "weight_bytes"), [("int8", 1), ("int4", 0.5)])
def test_quantization_changes_only_the_bytes(mode, weight_bytes):
    model = keras.Sequential([keras.Input((128,)), keras.layers.Dense(256)])
    model.quantize(mode)
    size = KerasNetwork(lambda: model, "model").measure_size()
    assert count_macs(model) == (128 * 256, set())
    assert size.parameter_count == 129 * 256
    assert 128 * 256 * weight_bytes < size.byte_count < 1.2 * 128 * 256 * weight_bytes


@pytest.mark.parametrize(
    ("shape", "apply_layer", "expected"),
    [
        ((6, 8), lambda x: keras.layers.MultiHeadAttention(2, 4)(x, x), 4 * 6 * 8 * 8 + 2 * 6 * 6 * 8),
        ((6, 8), lambda x: keras.layers.Conv1D(4, 3, groups=2)(x), 4 * 4 * 3 * 4),
        ((6, 8), lambda x: keras.layers.SeparableConv1D(4, 3)(x), 4 * 8 * 3 + 4 * 8 * 4),
        ((4, 4, 4, 2), lambda x: keras.layers.Conv3D(5, 3)(x), 8 * 5 * 27 * 2),
        ((4, 4, 4, 2), lambda x: keras.layers.Conv3DTranspose(5, 3)(x), 64 * 2 * 27 * 5),
        ((6, 8), lambda x: keras.layers.LayerNormalization()(keras.layers.PReLU()(x)), 0),
    ],
    ids=["attention", "grouped", "separable", "3d", "3d transposed", "normalization"],
)
def test_layer_macs_match_closed_form(shape, apply_layer, expected):
    source = keras.Input(shape)
    assert count_macs(keras.Model(source, apply_layer(source))) == (expected, set())


def test_recurrent_loop_is_named():
    assert count_macs(keras.Sequential([keras.Input((6, 8)), keras.layers.GRU(3)])) == (0, {"loops and branches"})


def test_unknown_operator_is_named():
    source = keras.Input((3,))
    assert count_macs(keras.Model(source, keras.layers.Lambda(tf.math.lgamma)(source))) == (0, {"Lgamma"})


@pytest.mark.parametrize("as_dict", [False, True], ids=["lists", "dicts"])
def test_outputs_are_matched_to_inputs_by_name(tiny, tmp_path, as_dict):
    source = keras.Input((2, 8, 4, 2))
    halves = {name: keras.layers.Flatten(name=name)(source[:, index]) for index, name in enumerate(["upper", "lower"])}
    inputs = {name: keras.Input((64,), name=name) for name in ("lower", "upper")}
    joined = keras.layers.Concatenate()([inputs["upper"], inputs["lower"]])
    encoder = keras.Model(source, halves if as_dict else list(halves.values()))
    decoder = keras.Model(inputs if as_dict else list(inputs.values()), joined)
    point = commbench.evaluate(KerasCSICodec, tiny, bits=4096, weights=save(tmp_path, encoder, decoder)).at(4096)
    assert (point.nmse_db, point.mean_bits) == (-200, 4096)


def test_channels_first_output_is_refused(tiny, identity):
    keras.Sequential([keras.Input((128,)), keras.layers.Reshape((2, 2, 8, 4))]).save(identity / "decoder.keras")
    with pytest.raises(commbench.CommbenchError, match=r"shape \(2, 2, 8, 4\)\. Expected shape \(2, 8, 4, 2\)"):
        commbench.evaluate(KerasCSICodec, tiny, bits=4096, weights=identity)


def test_open_image_size_is_scored(image_task, tmp_path):
    encoder = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(16, 4, 4)])
    decoder = keras.Sequential([keras.Input((None, None, 16)), keras.layers.Conv2DTranspose(3, 4, 4)])
    task = image_task(image_size=[16, 24])
    point = commbench.evaluate(KerasImageCodec, task, snr_db=10, weights=save(tmp_path, encoder, decoder)).at(10)
    assert (point.encoder_macs, point.macs_omit) == (4 * 6 * 16 * 48, [])
