"""Rule 11: an unknown cost is blank, a zero is 0, and a partial one says so."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import sample_codecs
import torch
from torch import nn
from torch.ao import quantization

import commbench
from commbench.core.catalog import standard_environment
from commbench.harness.costs import MacCounter, measure_costs
from commbench.harness.model_size import ModelSize, measure_model_size
from commbench.leaderboard.board_figures import board_figure
from commbench.leaderboard.board_tables import long_table, score_table
from commbench.leaderboard.boards import Board, open_board
from commbench.leaderboard.site.pages import BoardPage
from commbench.leaderboard.store import board_records

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning:torch"
)


def test_a_model_outside_torch_has_blank_costs_and_a_codec_with_none_has_zeros(small_cdl):
    matrix = np.ones((16, 36), np.float32)

    class InNumpy(sample_codecs.Zeros):
        def encode(self, h):
            return torch.from_numpy(h[..., 0].real.flatten(1).numpy() @ matrix > 0)

    outside, none = (commbench.evaluate(kind, small_cdl, bits=36).at(36) for kind in (InNumpy, sample_codecs.Zeros))
    assert (outside.parameters, outside.encoder_macs, outside.macs_omit) == (None, None, ["work outside torch"])
    assert (none.parameters, none.encoder_macs, none.macs_omit) == (0, 0, [])
    assert (outside.model_bytes, none.model_bytes) == (None, 0)


def test_a_zero_is_shown(cli):
    shown = cli("evaluate", "--codec", "type1", "--env", "uma-32x4", "--bits", 57, "--samples", 2).out
    assert ["Parameters", "0"] in [line.split() for line in shown.splitlines()]


def test_the_joined_link_counts_its_feedback_codec():
    joined = board_records("cdl-image-8x2-v0")
    alone, fed = (joined[f"adjscc-serial+{name}"].at(10) for name in ("none", "vqvae-144"))
    feedback = board_records("cdl-8x2-v0")["vqvae"].at(144)
    for cost in ("parameters", "encoder_macs", "decoder_macs"):
        assert fed[cost] == alone[cost] + feedback[cost]


def test_a_search_shows_on_the_board():
    text = open_board("cdl-8x2-v0").csv().decode()
    rows = {row["codec"]: row for row in csv.DictReader(io.StringIO(text)) if row["bits"] == "576"}
    assert float(rows["klt-tree"]["encode_ms"]) > 10 * float(rows["klt"]["encode_ms"])
    assert rows["klt-tree"]["macs_omit"] and not rows["klt"]["macs_omit"] and rows["klt"]["processor"]


def test_a_score_is_rounded_once():
    row = {"bits": 36, "codec": "mine", "status": "measured", "nmse_db": -1.23451}
    board = Board("title", standard_environment("cdl-8x2"), pd.DataFrame([row]))
    assert b"-1.235" in board.csv() and score_table(board).rows == [["mine", "−1.23"]]
    shown = commbench.load_board("cdl-8x2").query("bits == 576 and codec == 'klt'").nmse_db.item()
    assert shown == (record := board_records("cdl-8x2-v0")["klt"]).at(576).nmse_db == record.to_frame().nmse_db[3]


def test_a_codec_is_plotted_at_the_bits_that_it_sent():
    board = open_board("uma-32x4-v1")
    lines = {line.get_label(): line for line in board_figure(board).axes[0].lines}
    assert set(lines["type1"].get_xdata()) == {34}
    assert sorted(set(lines["etype2"].get_xdata())) == pytest.approx([64, 114, 284])


def count_macs(model, *inputs):
    with torch.no_grad(), MacCounter() as counter:
        model(*inputs)
    return counter.macs, counter.uncounted


def measure_size(model):
    codec = commbench.CSICodec(None, 1)
    codec.model = model
    return measure_model_size(codec)


@pytest.mark.parametrize(("dtype", "weight_bytes"), [(torch.qint8, 1), (torch.float16, 2)])
@pytest.mark.parametrize(
    ("layer_type", "weight_count", "bias_count"),
    [
        (nn.Linear, 16 * 32, 32),
        (nn.LSTM, 4 * 32 * (16 + 32), 8 * 32),
        (nn.GRU, 3 * 32 * (16 + 32), 6 * 32),
        (nn.GRUCell, 3 * 32 * (16 + 32), 6 * 32),
    ],
)
def test_dynamic_quantization_changes_only_the_bytes(layer_type, weight_count, bias_count, dtype, weight_bytes):
    original = nn.Sequential(layer_type(16, 32)).eval()
    quantized = quantization.quantize_dynamic(original, dtype=dtype)
    rows = torch.rand(5, 16) if layer_type is nn.GRUCell else torch.rand(5, 1, 16)
    size = measure_size(quantized)
    assert count_macs(quantized, rows) == count_macs(original, rows) == (5 * weight_count, set())
    assert size.parameter_count == measure_size(original).parameter_count == weight_count + bias_count
    assert size.byte_count == pytest.approx(weight_bytes * weight_count + 4 * bias_count, abs=12)  # Scale, zero point.


def test_static_quantization_keeps_parameters_and_macs():
    layers = [nn.Conv2d(4, 8, 3, groups=2), nn.BatchNorm2d(8), nn.PReLU(), nn.ConvTranspose2d(8, 2, 3), nn.Linear(5, 3)]
    original = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    original.qconfig = quantization.default_qconfig
    images = torch.rand(1, 4, 5, 5)
    quantized = quantization.quantize(original, lambda model: model(images), ())
    assert count_macs(quantized, images) == (8 * 9 * 2 * 9 + 8 * 9 * 2 * 9 + 2 * 5 * 5 * 3, set())
    assert measure_size(quantized).parameter_count == sum(weight.numel() for weight in original.parameters())


def test_scripted_quantized_module_keeps_its_parameters():
    scripted = torch.jit.script(quantization.quantize_dynamic(nn.Sequential(nn.Linear(16, 32))))
    assert measure_size(scripted).parameter_count == 16 * 32 + 32


def test_frozen_module_has_unknown_size():
    frozen = torch.jit.freeze(torch.jit.script(nn.Linear(16, 32).eval()))
    assert measure_size(nn.Sequential(frozen, nn.Linear(32, 2)).eval()) is None


def test_traced_convolution_is_counted():
    images = torch.rand(1, 2, 5, 5)
    assert count_macs(torch.jit.trace(nn.Conv2d(2, 4, 3), images), images) == (4 * 9 * 2 * 9, set())


def test_running_statistics_are_bytes_and_not_parameters():
    assert measure_size(nn.BatchNorm1d(10)) == ModelSize(parameter_count=20, byte_count=40 * 4 + 8)


def test_wrapper_tensor_has_the_bytes_of_its_inner_tensors():
    from torch.testing._internal.two_tensor import TwoTensor

    model = nn.Module()
    model.register_buffer("weight", TwoTensor(torch.ones(3, 5), torch.ones(3, 5)))
    assert measure_size(model) == ModelSize(parameter_count=15, byte_count=2 * 15 * 4)


def test_operator_without_formula_is_named():
    assert count_macs(nn.Bilinear(3, 4, 5), torch.rand(1, 3), torch.rand(1, 4)) == (0, {"aten::_trilinear"})


def test_custom_operator_is_named():
    with torch.library._scoped_library("vendor", "DEF") as library:
        library.define("add(Tensor x) -> Tensor")
        library.impl("add", lambda x: x @ x, "CPU")
        assert count_macs(torch.ops.vendor.add, torch.rand(2, 2)) == (0, {"vendor::add"})


def test_channel_product_is_not_charged_to_the_encoder(image_task):
    class Constant(commbench.ImageCodec):
        def encode(self, images, state):
            return torch.full((len(images), 2, 256), 0.1 + 0j)

        def decode(self, received, state):
            return torch.zeros(len(received), 3, 32, 32)

    task = image_task()
    costs = measure_costs(task, Constant(task.spec), 10, "test", timed=False)
    assert (costs.encoder_macs, costs.decoder_macs, costs.macs_omit) == (0, 0, [])


def test_macs_are_unknown_if_the_task_does_not_use_codec_code(small_cdl, monkeypatch):
    class Product(sample_codecs.Zeros):
        def decode(self, payload):
            return payload.float() @ torch.ones(36, 2)

    monkeypatch.setattr(small_cdl, "receive", lambda codec, message: codec.decode(message["payload"]))
    costs = measure_costs(small_cdl, Product(small_cdl.spec, 36), 36, "test", timed=False)
    assert (costs.decoder_macs, costs.macs_omit) == (None, ["work that the task runs outside codec_code"])


def test_evaluate_shows_model_bytes(cli):
    shown = cli("evaluate", "--codec", "csinet", "--env", "cdl-8x2", "--bits", 36, "--samples", 2).out
    state = commbench.load_codec("csinet", "cdl-8x2", bits=36).state_dict()
    kilobytes = sum(tensor.nbytes for tensor in state.values()) / 1000
    assert ["Model", "bytes", f"{kilobytes:.3g}", "k"] in [line.split() for line in shown.splitlines()]


def test_tables_show_model_bytes_without_the_mark_of_a_partial_count():
    costs = {"model_bytes": 2_500_000, "encoder_macs": 7, "macs_omit": "FFTs"}
    row = {"bits": 36, "codec": "mine", "status": "measured", "nmse_db": -1.0, **costs}
    board = Board("cdl-8x2-v0", standard_environment("cdl-8x2"), pd.DataFrame([row]))
    table = long_table(board, [board.metric], cost=True)
    page = BoardPage(board, {})
    table_cells = dict(zip(table.header, table.rows[0], strict=True))
    page_cells = {column.label: page.cell(row, column) for column in page.columns}
    for cells in (table_cells, page_cells):
        assert (cells["Model bytes"], cells["Encoder MACs"]) == ("2.5 M", "7 +")
