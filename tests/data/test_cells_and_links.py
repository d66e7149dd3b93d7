"""MATLAB's cell arrays and structs in both file versions, and HDF5's links and filters."""

import itertools
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
import torch

import commbench
from commbench import CommbenchError
from commbench.data.array_files import open_stored_array, open_variables


def draw_gaussian(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)).view(complex)[..., 0]


def make_cells(values, shape=None):
    """Return a cell array that has `values` in row-major order. By default it is a row."""
    cells = np.empty(len(values), object)
    for index, value in enumerate(values):
        cells[index] = value
    return cells.reshape(shape or (1, -1))


def save_v73(path, variables):
    """Write dicts as structs and object arrays as cell arrays, in MATLAB's HDF5 layout."""
    numbers = itertools.count()

    def write_value(group, name, value):
        if isinstance(value, dict):
            stored = group.create_group(name)
            matlab_class = "struct"
            for field, member in value.items():
                write_value(stored, field, member)
        elif value.dtype == object:
            references = [write_value(group.file, f"#refs#/{next(numbers)}", cell).ref for cell in value.T.ravel()]
            stored = group.create_dataset(name, data=np.array(references, h5py.ref_dtype).reshape(value.T.shape))
            matlab_class = "cell"
        else:
            transposed = np.ascontiguousarray(value.T)
            if np.iscomplexobj(value):
                transposed = transposed.view([("real", float), ("imag", float)])
            stored = group.create_dataset(name, data=transposed)
            matlab_class = "double"
        stored.attrs["MATLAB_class"] = np.bytes_(matlab_class)
        return stored

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write_value(file, name, value)


@pytest.fixture(params=[scipy.io.savemat, save_v73], ids=["v5", "v7.3"])
def save_mat(request, tmp_path):
    def save(**variables):
        request.param(tmp_path / "data.mat", variables)
        return tmp_path / "data.mat"

    return save


def read_array(path, variable=None):
    with open_stored_array(path, variable) as array:
        return array.whole()


def read_sources(env, path, **arguments):
    task = commbench.load_task(env, data=path, **arguments)
    return task.sources("test", torch.arange(task.size("test"))).numpy()


def make_deepmimo(channels_by_station):
    stations = []
    for channels in channels_by_station:
        users = [{"channel": channel, "loc": np.zeros((1, 3))} for channel in channels]
        stations.append({"user": make_cells(users), "loc": np.zeros((1, 3))})
    return make_cells(stations)


@pytest.mark.parametrize("station_starts", [[], [3], [2]], ids=["one station", "equal stations", "unequal stations"])
def test_cells_of_structs_are_one_batch(save_mat, station_starts):
    channels = draw_gaussian(6, 2, 4, 3)
    path = save_mat(dataset=make_deepmimo(np.split(channels, station_starts)))
    np.testing.assert_array_equal(read_array(path, "dataset.user.channel"), channels)


def test_fields_in_cells_are_listed(save_mat):
    path = save_mat(dataset=make_deepmimo(draw_gaussian(1, 2, 2, 4)))
    with open_variables(path) as variables:
        assert sorted(variables) == ["dataset.loc", "dataset.user.channel", "dataset.user.loc"]


def test_real_zeros_among_complex_cells_are_blocked_users(save_mat):
    channels = [np.zeros((4, 32, 52)), *draw_gaussian(2, 4, 32, 52)]
    path = save_mat(dataset=make_deepmimo([channels]))
    task = commbench.load_task("uma-32x4", data=path, variable="dataset.user.channel")
    assert task.places.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("second_cell", "message"),
    [
        ({"other": np.ones((2, 2))}, "Cell 2 of users.H is not a struct with the field 'H'"),
        ({"H": np.ones((2, 3))}, r"one shape.*\(2, 2\), \(2, 3\)"),
    ],
)
def test_inconsistent_cells_are_refused(save_mat, second_cell, message):
    path = save_mat(users=make_cells([{"H": np.ones((2, 2))}, second_cell]))
    with pytest.raises(CommbenchError, match=message):
        read_array(path, "users.H")


@pytest.mark.parametrize("axes", [None, "user,time,tx,subband", "time,user,tx,subband"])
def test_cell_array_with_two_axes_is_read_as_sequences(save_mat, axes):
    vectors = draw_gaussian(2, 3, 32, 13)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    stored = vectors.swapaxes(0, 1) if axes == "time,user,tx,subband" else vectors
    path = save_mat(H=make_cells(stored.reshape(6, 32, 13), stored.shape[:2]))
    sources = read_sources("uma-temporal-32x4", path, settings={"reports": 3}, axes=axes)
    np.testing.assert_allclose(sources, vectors, atol=1e-6)


def test_cell_array_with_two_axes_is_column_major_by_default(save_mat):
    values = draw_gaussian(2, 3, 4, 5)
    path = save_mat(H=make_cells(values.reshape(6, 4, 5), (2, 3)))
    np.testing.assert_array_equal(read_array(path), values.swapaxes(0, 1).reshape(6, 4, 5))


def test_nested_cell_arrays_keep_every_axis(save_mat):
    values = draw_gaussian(2, 3, 4, 2, 5)
    path = save_mat(H=make_cells([make_cells(part.reshape(12, 2, 5), (3, 4)) for part in values]))
    with open_stored_array(path) as array:
        np.testing.assert_array_equal(array.unflattened.block(2, 1, 3), values[:, :, 1:3])
        np.testing.assert_array_equal(array.unflattened.block(4, 2, 9), values[..., 2:])


def test_real_and_imaginary_cell_arrays_keep_both_axes(save_mat):
    values = draw_gaussian(6, 4, 5)
    path = save_mat(re=make_cells(values.real, (2, 3)), im=make_cells(values.imag, (2, 3)))
    with open_stored_array(path, "re,im") as array:
        np.testing.assert_array_equal(array.unflattened.whole(), values.reshape(2, 3, 4, 5))


def test_v73_cell_array_is_read_in_constant_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("commbench.tasks.csi.channel_files._BLOCK_VALUES", 1)
    path = tmp_path / "data.mat"
    save_v73(path, {"H": make_cells([draw_gaussian(2, 8, 624)] * 100)})
    commbench.load_task("cdl-8x2", data=path)  # Imports and caches are not measured.
    tracemalloc.start()
    commbench.load_task("cdl-8x2", data=path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 4


VALUES = np.arange(6.0).reshape(3, 2) / 6


def save_hdf5(path, **members):
    with h5py.File(path, "w") as file:
        file.update(members)
    return path


@pytest.fixture
def linked_file(tmp_path):
    """One array, with a link of every kind."""
    path = save_hdf5(
        tmp_path / "data.h5",
        alias=h5py.SoftLink("/run/h"),
        latest=h5py.SoftLink("/run"),
        dangling=h5py.SoftLink("/nowhere"),
        ping=h5py.SoftLink("/pong"),
        pong=h5py.SoftLink("/ping"),
        lost=h5py.ExternalLink("missing.h5", "/h"),
        itself=h5py.ExternalLink("data.h5", "/"),
    )
    with h5py.File(path, "r+") as file:
        file["run/h"] = VALUES
        file["run/parent"] = h5py.SoftLink("/")
        file["run/root"] = file["/"]
        file["second_name"] = file["run/h"]
    return path


@pytest.mark.parametrize("variable", [None, "alias", "latest/h", "second_name", "/run/h"])
def test_array_is_read_under_each_name(linked_file, variable):
    np.testing.assert_array_equal(read_array(linked_file, variable), VALUES)


def test_links_add_no_modality(linked_file):
    task = commbench.load_task("mnist-svhn", data=linked_file, axes="sample,...")
    assert task.spec.names == ("run/h",)


@pytest.mark.parametrize(
    ("variable", "message"),
    [("dangling", "soft link to /nowhere"), ("ping", "cycle"), ("lost", "external link to /h in missing.h5")],
)
def test_broken_link_is_refused_with_its_target(linked_file, variable, message):
    with pytest.raises(CommbenchError, match=message):
        read_array(linked_file, variable)


def test_file_with_only_broken_link_names_it(tmp_path):
    path = save_hdf5(tmp_path / "data.h5", H=h5py.ExternalLink("missing.h5", "/h"))
    with pytest.raises(CommbenchError, match=r"missing\.h5"):
        read_array(path)


@pytest.mark.parametrize("target", ["/h", "/"])
def test_external_link_is_resolved_from_file_directory(tmp_path, target):
    save_hdf5(tmp_path / "part.h5", h=VALUES)
    path = save_hdf5(tmp_path / "data.h5", H=h5py.ExternalLink("part.h5", target))
    np.testing.assert_array_equal(read_array(path), VALUES)


def save_filtered(path, filter_mask):
    """Write one chunk under filter 300, of the range that HDF5 reserves for testing."""
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            "h", VALUES.shape, VALUES.dtype, chunks=VALUES.shape, compression=300, allow_unknown_filter=True
        )
        dataset.id.write_direct_chunk((0, 0), VALUES.tobytes(), filter_mask)
    return path


def test_missing_filter_is_named(tmp_path):
    with pytest.raises(CommbenchError, match=r"filter 300.*hdf5plugin") as raised:
        read_array(save_filtered(tmp_path / "data.h5", filter_mask=0))
    assert "truncated" not in str(raised.value)


def test_chunk_that_skipped_missing_filter_is_read(tmp_path):
    np.testing.assert_array_equal(read_array(save_filtered(tmp_path / "data.h5", filter_mask=1)), VALUES)
