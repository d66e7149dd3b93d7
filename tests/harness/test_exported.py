"""Exported models are connected as they were meant to be, or refused with both shapes or ranges."""

import numpy as np
import pytest
import torch
from onnx.helper import make_node
from onnx_graphs import save_graph

import commbench
from commbench.onnx import OnnxCSICodec
from commbench.tasks.image.link import Link

CHANNEL = (2, 8, 4, 2)
IMAGE = (32, 32, 3)


@pytest.fixture(scope="module")
def task():
    return commbench.load_task("cdl-8x2", settings={"subcarriers": 4, "delay_taps": 4, "test_samples": 4})


def make_channels(low=-1.0, high=1.0):
    """Return three channels whose real and imaginary parts run from `low` to `high`."""
    return torch.view_as_complex(torch.linspace(low, high, 3 * 128).reshape(3, *CHANNEL))


def save_reshape(path, source, target, source_dtype=np.float32, target_dtype=np.float32):
    """Save a model that casts and reshapes, and repeats or drops values if the sizes differ."""
    indices = (np.arange(np.prod(target)) % np.prod(source)).reshape(target)
    nodes = [
        make_node("Flatten", ["x"], ["flat"]),
        make_node("Gather", ["flat", "indices"], ["gathered"], axis=1),
        make_node("CastLike", ["gathered", "like"], ["y"]),
    ]
    arrays = {"indices": indices, "like": np.zeros((), target_dtype)}
    save_graph(path, nodes, {"x": (source, source_dtype)}, {"y": (target, target_dtype)}, arrays)


def save_pair(directory, sent=(128,), received=(128,), output=CHANNEL, dtype=np.float32):
    save_reshape(directory / "encoder.onnx", CHANNEL, sent, target_dtype=dtype)
    save_reshape(directory / "decoder.onnx", received, output, source_dtype=dtype)


def reconstruct(task, directory, h, codec_class="onnx", **options):
    codec = commbench.load_codec(codec_class, task, bits=8192, weights=directory, **options)
    return codec.decode(codec.encode(h))


def send_images(task, directory):
    """Return two images and their reconstruction at 80 dB."""
    images = torch.rand(2, 3, 32, 32)
    codec = commbench.load_codec("onnx", task, weights=directory)
    return images, codec(images, task.draw_state(2, snr_db=80, seed=0))


@pytest.mark.parametrize("shape", [(2, 2, 8, 4), (2, 4, 8, 2), (2, 64), (64,)])
def test_permuted_or_resized_csi_output_is_refused(task, tmp_path, shape):
    save_pair(tmp_path, output=shape)
    with pytest.raises(commbench.CommbenchError) as error:
        reconstruct(task, tmp_path, make_channels())
    assert f"shape {shape}. Expected shape {CHANNEL}" in str(error.value)


@pytest.mark.parametrize("shape", [CHANNEL, (128,), (1, *CHANNEL)])
def test_exact_or_flat_csi_output_is_accepted(task, tmp_path, shape):
    save_pair(tmp_path, output=shape)
    assert torch.equal(reconstruct(task, tmp_path, make_channels()), make_channels())


@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
@pytest.mark.parametrize(("sent", "received"), [((24,), (8,)), ((8,), (24,)), ((4, 32), (32, 4))])
def test_mismatched_ends_are_refused(task, tmp_path, sent, received, dtype):
    save_pair(tmp_path, sent, received, dtype=dtype)
    with pytest.raises(commbench.CommbenchError) as error:
        reconstruct(task, tmp_path, make_channels())
    assert f"returns 'y' of shape {sent}" in str(error.value)
    assert f"takes 'x' of shape {received}" in str(error.value)


@pytest.mark.parametrize(("sent", "received"), [((4, 32), (128,)), ((128,), (4, 32))])
def test_flat_end_fits_any_shape_of_its_size(task, tmp_path, sent, received):
    save_pair(tmp_path, sent, received)
    assert torch.equal(reconstruct(task, tmp_path, make_channels()), make_channels())


def test_bool_codeword_is_refused_by_float_decoder(task, tmp_path):
    save_pair(tmp_path)
    save_reshape(tmp_path / "encoder.onnx", CHANNEL, (128,), target_dtype=np.bool_)
    with pytest.raises(commbench.CommbenchError, match=r"'y' as bool, and .* 'x' as float32"):
        reconstruct(task, tmp_path, make_channels())


def test_integer_encoder_input_is_refused(task, tmp_path):
    save_pair(tmp_path)
    save_reshape(tmp_path / "encoder.onnx", CHANNEL, (128,), source_dtype=np.uint8)
    with pytest.raises(commbench.CommbenchError, match=r"takes 'x' as uint8, and was given torch\.float32"):
        reconstruct(task, tmp_path, make_channels())


def test_output_without_batch_axis_is_refused(task, tmp_path):
    save_pair(tmp_path)
    nodes = [make_node("Flatten", ["x"], ["flat"]), make_node("Transpose", ["flat"], ["y"])]
    save_graph(tmp_path / "encoder.onnx", nodes, {"x": CHANNEL}, {"y": None})
    with pytest.raises(commbench.CommbenchError, match=r"shape \(128, 3\) for a batch of 3"):
        reconstruct(task, tmp_path, make_channels())


@pytest.mark.parametrize(("low", "high"), [(-0.5, 1), (0, 1.5)])
def test_values_outside_value_range_are_refused(task, tmp_path, low, high):
    save_pair(tmp_path)
    with pytest.raises(commbench.CommbenchError, match=rf"from {low} to {high}, outside value_range = \[0, 1\]"):
        reconstruct(task, tmp_path, make_channels(low, high), value_bits=4)


def test_rounding_past_value_range_is_accepted(task, tmp_path):
    save_pair(tmp_path)
    h = make_channels(-1 - 2e-7, 1 + 2e-7)
    error = reconstruct(task, tmp_path, h, value_bits=4, value_range=[-1, 1]) - h
    assert torch.view_as_real(error).abs().max() == pytest.approx(1 / 16, abs=1e-6)


def test_clip_values_clips_to_outer_cells(task, tmp_path):
    save_pair(tmp_path)
    h = make_channels(-9, 9)
    output = reconstruct(task, tmp_path, h, value_bits=1, value_range=[-2, 2], clip_values=True)
    assert torch.equal(torch.view_as_real(output), torch.view_as_real(h).sign())


def test_float16_codeword_is_sent_exactly_in_16_bits(task, tmp_path):
    save_pair(tmp_path, dtype=np.float16)
    h = make_channels(-300, 300)
    codec = commbench.load_codec("onnx", task, bits=128 * 16, weights=tmp_path, value_bits=16)
    payload = codec.encode(h)
    assert payload.shape == (3, 128 * 16)
    assert torch.equal(torch.view_as_real(codec.decode(payload)), torch.view_as_real(h).half().float())


@pytest.mark.parametrize("value_range", [[-128, 128], [-128, 127]])
def test_int8_codeword_is_sent_exactly_in_8_bits(task, tmp_path, value_range):
    save_pair(tmp_path, dtype=np.int8)
    h = torch.view_as_complex(torch.arange(-128.0, 128).reshape(2, *CHANNEL))
    assert torch.equal(reconstruct(task, tmp_path, h, value_bits=8, value_range=value_range), h)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value_bits": 33}, "value_bits is 33"),
        ({"value_range": [1, 0]}, r"value_range is \[1, 0\]"),
        ({"value_range": 1}, "value_range is 1"),
        ({"clip_values": "no"}, "clip_values is 'no'"),
        ({"value_bits": {"z": 4}}, r"value_bits names \['z'\], but the encoder's outputs are \['y'\]"),
    ],
)
def test_invalid_quantizer_option_is_refused(task, tmp_path, options, message):
    save_pair(tmp_path)
    with pytest.raises(commbench.CommbenchError, match=message):
        reconstruct(task, tmp_path, make_channels(), **options)


def save_split_pair(directory, input_names, joined_names):
    """Save an encoder that returns two halves, "head" and "tail", and a decoder that joins `joined_names`."""
    split = [
        make_node("Flatten", ["x"], ["flat"]),
        make_node("Split", ["flat"], ["head", "tail"], axis=1, num_outputs=2),
    ]
    save_graph(directory / "encoder.onnx", split, {"x": CHANNEL}, {"head": (64,), "tail": (64,)})
    join = [make_node("Concat", joined_names, ["y"], axis=1)]
    save_graph(directory / "decoder.onnx", join, dict.fromkeys(input_names, (64,)), {"y": (128,)})


@pytest.mark.parametrize(
    ("input_names", "joined_names"),
    [(["tail", "head"], ["head", "tail"]), (["b", "a"], ["b", "a"]), (["tail", "other"], ["other", "tail"])],
    ids=["by name", "by order", "by name and then order"],
)
def test_outputs_are_matched_to_inputs(task, tmp_path, input_names, joined_names):
    save_split_pair(tmp_path, input_names, joined_names)
    assert torch.equal(reconstruct(task, tmp_path, make_channels()), make_channels())


def test_every_output_is_charged_at_its_own_value_bits(task, tmp_path):
    save_split_pair(tmp_path, ["head", "tail"], ["head", "tail"])
    options = {"value_bits": {"head": 3}, "value_range": {"head": [-20, 20]}}
    point = commbench.evaluate("onnx", task, bits=4096, weights=tmp_path, options=options).at(4096)
    assert point.mean_bits == 64 * 3 + 64 * 32


def test_output_without_decoder_input_is_refused(task, tmp_path):
    save_split_pair(tmp_path, ["head"], ["head", "head"])
    with pytest.raises(commbench.CommbenchError, match=r"returns 'head' .*, 'tail' .* takes 'head' of shape \(64,\)\."):
        reconstruct(task, tmp_path, make_channels())


def test_to_input_can_return_several_inputs(task, tmp_path):
    class SeparateParts(OnnxCSICodec):
        def to_input(self, h):
            return h.real[..., None], h.imag[..., None]

    save_pair(tmp_path)
    inputs = dict.fromkeys(["real", "imag"], (2, 8, 4, 1))
    save_graph(tmp_path / "encoder.onnx", [make_node("Concat", list(inputs), ["y"], axis=4)], inputs, {"y": CHANNEL})
    assert torch.equal(reconstruct(task, tmp_path, make_channels(), SeparateParts), make_channels())
    with pytest.raises(commbench.CommbenchError, match=r"has 2 inputs .* was given 1"):
        reconstruct(task, tmp_path, make_channels())


def test_open_csi_sizes_are_accepted(task, tmp_path):
    for end in ("encoder", "decoder"):
        shape = (2, 8, "subcarriers", 2)
        save_graph(tmp_path / f"{end}.onnx", [make_node("Identity", ["x"], ["y"])], {"x": shape}, {"y": shape})
    assert torch.equal(reconstruct(task, tmp_path, make_channels()), make_channels())


@pytest.mark.parametrize(
    ("sent", "received", "output", "message"),
    [
        ((16, 8, 8), (8, 8, 16), IMAGE, r"shape \(16, 8, 8\) .* shape \(8, 8, 16\)"),
        ((1024,), (512,), IMAGE, r"1,024 values.* \(512 values\)"),
        ((512,), (512,), IMAGE, r"returns 512 values .* carries 1,024"),
        ((1024,), (1024,), (3, 32, 32), r"shape \(3, 32, 32\)\. Expected shape \(32, 32, 3\)"),
    ],
)
def test_mismatched_image_shapes_are_refused(image_task, tmp_path, sent, received, output, message):
    save_reshape(tmp_path / "encoder.onnx", IMAGE, sent)
    save_reshape(tmp_path / "decoder.onnx", received, output)
    with pytest.raises(commbench.CommbenchError, match=message):
        send_images(image_task(), tmp_path)


def save_split_image_encoder(directory):
    """Save an encoder that returns an image's first 1,023 values as "a" and the next one as "b"."""
    nodes = [make_node("Flatten", ["x"], ["flat"]), make_node("Split", ["flat", "sizes"], ["a", "b", "rest"], axis=1)]
    arrays = {"sizes": np.array([1023, 1, 2048])}
    save_graph(directory / "encoder.onnx", nodes, {"x": IMAGE}, {"a": (1023,), "b": (1,)}, arrays)


def test_image_outputs_are_matched_by_name_beside_snr_input(image_task, tmp_path):
    save_split_image_encoder(tmp_path)
    decoder = [make_node("Concat", ["a", "b", *["level"] * 2048], ["y"], axis=1)]
    save_graph(tmp_path / "decoder.onnx", decoder, {"level": (1,), "a": (1023,), "b": (1,)}, {"y": (3072,)})
    images, output = (tensor.movedim(1, 3).flatten(1) for tensor in send_images(image_task(), tmp_path))
    sent = images[:, :1024]
    np.testing.assert_allclose(output[:, :1024], sent / (2 * sent.square().mean(1, keepdim=True)).sqrt(), atol=0.01)
    np.testing.assert_allclose(output[:, 1024:], 80, atol=1e-3)


def test_encoder_output_is_not_sent_to_input_named_snr(image_task, tmp_path):
    save_split_image_encoder(tmp_path)
    decoder = [make_node("Concat", ["a", "snr_db"] * 3, ["y"], axis=1)]
    save_graph(tmp_path / "decoder.onnx", decoder, {"a": (1023,), "snr_db": (1,)}, {"y": (3072,)})
    with pytest.raises(commbench.CommbenchError, match="one decoder input for each encoder output"):
        send_images(image_task(), tmp_path)


@pytest.mark.parametrize("size", [(32, 32), (16, 24)])
def test_open_image_size_matches_torch(image_task, tmp_path, size):
    weight = torch.randn(16, 3, 4, 4)
    arrays = {"weight": weight.numpy()}
    image, latent = ("height", "width", 3), (16, "rows", "columns")
    encoder = [
        make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
        make_node("Conv", ["planes", "weight"], ["y"], strides=[4, 4]),
    ]
    decoder = [
        make_node("ConvTranspose", ["x", "weight"], ["planes"], strides=[4, 4]),
        make_node("Transpose", ["planes"], ["y"], perm=[0, 2, 3, 1]),
    ]
    save_graph(tmp_path / "encoder.onnx", encoder, {"x": image}, {"y": latent}, arrays)
    save_graph(tmp_path / "decoder.onnx", decoder, {"x": latent}, {"y": image}, arrays)
    task = image_task(image_size=list(size))
    images = task.sources("test", torch.arange(2))
    link = Link.of(task.at_point(task.batch("test", torch.arange(2)), 80))
    sent = torch.conv2d(images, weight, stride=4)
    sent /= (2 * sent.square().mean((1, 2, 3), keepdim=True)).sqrt()
    output = commbench.load_codec("onnx", task, weights=tmp_path)(images, link)
    np.testing.assert_allclose(output, torch.conv_transpose2d(sent, weight, stride=4), atol=0.05)
