"""Files of eigenvectors and of raw channels: the layer axis, rank deficiency and the port order."""

import numpy as np
import pytest
import scipy.linalg
import torch

import commbench
from commbench import CommbenchError
from commbench.tasks.csi.channels import Eigenvectors

LAYER_AXES = "batch,layer,tx,subband"
RX_AXES = "batch,rx,tx,subband"
ENVIRONMENTS = {1: "uma-32x4", 2: "uma-32x4-rank2", 4: "uma-32x4-rank4"}
BOTH_CHOICES = r"--axes batch,layer,tx,subcarrier.* or --axes batch,rx,tx,subcarrier"


def draw_gaussian(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).view(complex)[..., 0]


def draw_vectors(count, columns=13):
    """Return orthonormal [batch, 4 layers, 32, column]."""
    return np.linalg.qr(draw_gaussian(count, columns, 32, 4)).Q.transpose(0, 3, 2, 1)


def draw_channels(count, rank, columns=52):
    """Return [batch, 4, 32, column] with `rank` paths."""
    phases = np.exp(1j * np.outer(np.arange(1, rank + 1), np.arange(columns)))
    arrivals = draw_gaussian(count, rank, 4, seed=1)
    departures = draw_gaussian(count, rank, 32, seed=2)
    return np.einsum("npr,npt,pc->nrtc", arrivals, departures, phases).astype(np.complex64)


def round_values(values, steps):
    return (values * steps).round() / steps


def read_sources(task):
    return task.sources("test", torch.arange(task.size("test"))).numpy()


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-2, keepdims=True)


@pytest.fixture
def load_array(tmp_path):
    def load(env, array, **arguments):
        np.save(tmp_path / "data.npy", array)
        return commbench.load_task(env, data=tmp_path / "data.npy", **arguments)

    return load


@pytest.mark.parametrize("rank", [1, 2, 4])
@pytest.mark.parametrize("steps", [2**20, 4])
def test_layer_axis_selects_first_layers(load_array, rank, steps):
    vectors = round_values(draw_vectors(3), steps)
    task = load_array(ENVIRONMENTS[rank], vectors, axes=LAYER_AXES)
    np.testing.assert_allclose(read_sources(task), normalize(vectors[:, :rank]), atol=1e-6)


@pytest.mark.parametrize(("rank", "steps"), [(1, 2**20), (2, 2**20), (2, 32), (4, 8), (4, 4)])
def test_shape_that_fits_both_readings_is_refused(load_array, rank, steps):
    with pytest.raises(CommbenchError, match=BOTH_CHOICES):
        load_array(ENVIRONMENTS[rank], round_values(draw_vectors(3), steps))


@pytest.mark.parametrize("axes", [None, RX_AXES])
@pytest.mark.parametrize("steps", [2**20, 32])
def test_orthonormal_layers_of_environment_rank_are_read_as_vectors(load_array, axes, steps):
    vectors = round_values(draw_vectors(3), steps)
    task = load_array("uma-32x4-rank4", vectors, axes=axes)
    np.testing.assert_allclose(read_sources(task), normalize(vectors), atol=1e-6)


def test_reading_is_decided_for_whole_file(load_array, monkeypatch):
    monkeypatch.setattr("commbench.tasks.csi.channel_files._BLOCK_VALUES", 1)
    mixed = np.concatenate([draw_vectors(3), draw_gaussian(1, 4, 32, 13)])
    with pytest.raises(CommbenchError, match=BOTH_CHOICES):
        load_array("uma-32x4-rank4", mixed)


def test_orthonormal_layers_named_rx_are_refused_at_lower_rank(load_array):
    with pytest.raises(CommbenchError, match=r"orthonormal.*--axes batch,layer,tx,subcarrier"):
        load_array("uma-32x4", draw_vectors(3), axes=RX_AXES)


def test_vectors_per_resource_block_are_not_read_as_channels(load_array):
    with pytest.raises(CommbenchError, match="--set subbands=52"):
        load_array("uma-32x4", round_values(draw_vectors(3, columns=52), 8))


def test_orthonormal_channels_per_resource_block_are_read_when_named_rx(load_array):
    task = load_array("uma-32x4", draw_vectors(3, columns=52), axes=RX_AXES)
    assert "rx=4" in task.data["layout"]


def test_rx_axis_gives_right_singular_vectors(load_array):
    channels = draw_gaussian(3, 4, 32, 13)
    expected = np.linalg.svd(channels.transpose(0, 3, 1, 2), full_matrices=False).Vh.conj().transpose(0, 2, 3, 1)
    sources = read_sources(load_array("uma-32x4-rank4", channels, axes=RX_AXES))
    np.testing.assert_allclose(abs((sources.conj() * expected).sum(2)), 1, atol=1e-3)


@pytest.mark.parametrize(
    ("env", "layer_count", "axes", "message"),
    [
        ("uma-32x4-rank4", 2, LAYER_AXES, r"\(layer, tx, subband\) = \(4, 32, 13\)"),
        ("uma-32x4", 2, None, "name it layer"),
        ("uma-32x4", 4, "rx,layer,tx,subband", "both rx and layer"),
        ("cdl-8x2", 2, LAYER_AXES, "takes whole channels"),
    ],
)
def test_unusable_layer_axis_is_refused(load_array, env, layer_count, axes, message):
    with pytest.raises(CommbenchError, match=message):
        load_array(env, draw_vectors(3)[:, :layer_count], axes=axes)


def test_temporal_layers_are_refused_without_axes(load_array):
    with pytest.raises(CommbenchError, match=r"--axes user,time,layer,tx,subcarrier.* or --axes user,time,rx,"):
        load_array("uma-temporal-32x4", draw_vectors(32).reshape(2, 16, 4, 32, 13))


def test_temporal_layer_axis_selects_first_layer(load_array):
    vectors = draw_vectors(32).reshape(2, 16, 4, 32, 13)
    task = load_array("uma-temporal-32x4", vectors, axes="user,time,layer,tx,subband")
    np.testing.assert_allclose(read_sources(task), vectors[:, :, 0], atol=1e-6)


@pytest.mark.parametrize("axes", [None, LAYER_AXES])
def test_vector_file_fingerprint_matches_release_0_3_1(load_array, axes):
    vectors = 1j * scipy.linalg.hadamard(32)[:12].reshape(3, 4, 32, 1)
    task = load_array("uma-32x4-rank4", np.broadcast_to(vectors, (3, 4, 32, 13)), axes=axes)
    assert task.content("test") == "dba211ef11ba9d7f"


@pytest.mark.parametrize("columns", [52, 624])
def test_layers_beyond_channel_rank_are_zero(load_array, columns):
    channels = np.concatenate([draw_channels(1, rank, columns) for rank in (1, 2, 3, 4)])
    norms = np.linalg.norm(read_sources(load_array("uma-32x4-rank4", channels)), axis=2)
    np.testing.assert_allclose(norms, np.tri(4)[:, :, None].repeat(13, 2), atol=1e-5)


def test_generated_layers_beyond_channel_rank_are_zero(monkeypatch, empty_home):
    def draw_one_path(link, count, seed):
        gains = torch.randn(count, 4, 1, 1, dtype=torch.cfloat) * torch.randn(count, 1, 32, 1, dtype=torch.cfloat)
        return gains, torch.full((count, 1), 1e-7)

    environment = commbench.load_task("uma-32x4-rank2").environment
    monkeypatch.setattr("commbench.phy.paths.draw_paths", draw_one_path)
    vectors = Eigenvectors(environment).take("test", torch.arange(3))
    np.testing.assert_allclose(vectors.norm(dim=2).mean((0, 2)), [1, 0], atol=1e-6)


def test_file_without_sample_of_environment_rank_is_refused(load_array):
    with pytest.raises(CommbenchError, match=r"rank above 1.*--set layers=1"):
        load_array("uma-32x4-rank2", draw_channels(3, rank=1))


def test_metrics_exclude_zero_layers(load_array):
    vectors = draw_vectors(2)
    sources = vectors[:, :2].copy()
    sources[0, 1] = 0
    sources[1, 1, :, 3:] = 0
    task = load_array("uma-32x4-rank2", sources)
    # Layer 1 is exact. Layer 2 is at 60 degrees, so its squared cosine is 1/4.
    reconstruction = np.stack([vectors[:, 0], vectors[:, 1] + 3**0.5 * vectors[:, 2]], 1)
    quantities = task.measure(task.batch("test", torch.arange(2)), torch.from_numpy(reconstruction).cfloat())
    np.testing.assert_allclose(quantities["sgcs"], [1, (13 + 3 / 4) / 16], atol=1e-5)
    np.testing.assert_allclose(quantities["rho"], [1, (13 + 3 / 2) / 16], atol=1e-5)
    np.testing.assert_allclose(quantities["sgcs_layer2"], [np.nan, 1 / 4], atol=1e-5)


def test_evaluate_reports_rank_deficient_samples(load_array, capsys):
    task = load_array("uma-32x4-rank2", np.concatenate([draw_channels(1, rank=1), draw_channels(2, rank=2)]))
    point = commbench.evaluate("type1", task, bits=116).at(116)
    assert point.sgcs_layer2 == pytest.approx(point.per_sample["sgcs_layer2"][1:].mean())
    messages = capsys.readouterr().err
    assert "13 of the 78 vectors" in messages
    assert "1 of the 3 samples have a rank below layers = 2" in messages


def test_estimation_noise_ignores_zero_layers(load_array):
    vectors = draw_vectors(8)[:, :2]
    vectors[1:, 1] = 0
    task = load_array("uma-32x4-rank2", vectors, settings={"estimation_snr_db": 10})
    batch = task.batch("test", torch.arange(1, 8))
    assert not batch["estimate"][:, 1].any()
    similarity = commbench.nn.squared_cosine(batch["source"][:, 0], batch["estimate"][:, 0], 1)
    assert float(similarity.mean()) == pytest.approx((10 + 1 / 32) / 11, abs=0.01)


def test_zero_first_layer_is_refused(load_array):
    vectors = draw_vectors(3)[:, :2]
    vectors[2, 0, :, 5] = 0
    with pytest.raises(CommbenchError, match="sample 2 is all zeros in a subband"):
        load_array("uma-32x4-rank2", vectors)


@pytest.mark.parametrize(("ports", "is_assumed"), [(None, True), ("pol,column,row", False)])
def test_assumed_port_order_is_printed(load_array, capsys, ports, is_assumed):
    load_array("uma-32x4", draw_vectors(3)[:, :1], ports=ports)
    assert ("port order is assumed to be polarisation,column,row" in capsys.readouterr().err) == is_assumed


@pytest.fixture(scope="module")
def row_major_weights(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ports")
    np.save(directory / "train.npy", draw_vectors(40)[:, :1])
    task = commbench.load_task("uma-32x4", data=directory / "train.npy", ports="row,col,pol")
    return commbench.train("klt", task, directory / "weights")


def test_weights_refuse_assumed_port_order(load_array, row_major_weights):
    task = load_array("uma-32x4", draw_gaussian(2, 1, 32, 13))
    with pytest.raises(CommbenchError, match=r"--ports row,column,polarisation if .* --ports polarisation,column,row"):
        commbench.evaluate("klt", task, bits=114, weights=row_major_weights)


def test_weights_accept_any_stated_port_order(load_array, row_major_weights):
    vectors = draw_gaussian(2, 1, 32, 13)
    port_sizes = commbench.load_task("uma-32x4").spec.ports
    row_major = vectors.reshape(2, 1, *port_sizes, 13).swapaxes(2, 4).reshape(vectors.shape)
    scores = []
    for array, ports in [(vectors, "pol,column,row"), (row_major, "row,column,pol")]:
        task = load_array("uma-32x4", array, ports=ports)
        scores.append(commbench.evaluate("klt", task, bits=114, weights=row_major_weights).at(114).sgcs)
    assert scores[0] == pytest.approx(scores[1])


def test_port_order_equivalent_to_default_needs_no_option(load_array, tmp_path):
    # With one row of ports, the position of `row` changes no index.
    settings = {"bs_rows": 1, "subcarriers": 32, "delay_taps": 4}
    channels = draw_gaussian(20, 2, 4, 32)
    training_task = load_array("cdl-8x2", channels, settings=settings, ports="row,pol,column", keep_gains=True)
    weights = commbench.train("klt", training_task, tmp_path / "weights")
    codec = commbench.load_codec("klt", load_array("cdl-8x2", channels, settings=settings), weights=weights)
    assert codec.provenance.notes.ports == "row,polarisation,column"
