import struct

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from conftest import smooth_image
from plain_sionna import sionna_cdl, sionna_channels

import commbench
from commbench import CommbenchError


@pytest.fixture(scope="module")
def h(cdl):
    return cdl.draw(12, seed=3).numpy()


def read(path, **arguments):
    task = commbench.load_task("cdl-8x2", data=path, **arguments)
    return task.sources("test", torch.arange(task.size("test"))).numpy()


def at_power(h, cdl):
    return h * np.sqrt(cdl.mean_power / np.mean(abs(h) ** 2, (1, 2, 3), keepdims=True))


def test_klt_scores_plain_sionna_channels_the_same_at_any_scale(tmp_path):
    model = sionna_cdl()
    h = np.concatenate([sionna_channels(model, 50, seed).mean(-2)[:, 0, :, 0].numpy() for seed in range(6)])
    scores = []
    for scale in (1, 1e-6, 1e25):
        np.save(tmp_path / "h.npy", h * np.float32(scale))
        task = commbench.load_task("cdl-8x2", data=tmp_path / "h.npy", keep_gains=True)
        record = commbench.evaluate("klt", task, bits=[144, 576])
        assert not record.official
        scores.append([point.nmse_db for point in record.points])
    assert scores[0] == pytest.approx([-20.5, -37.4], abs=0.6)
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-3)


@pytest.mark.parametrize(
    ("arrange", "axes"),
    [
        (lambda h: h.astype(">c16"), None),
        (np.asfortranarray, None),
        (lambda h: np.stack([h.real, h.imag], -1), None),
        (lambda h: np.stack([0.5 * h, 1.5 * h], -2)[:, None, :, None], None),
        (lambda h: h.transpose(3, 1, 2, 0)[:, None], "subcarrier, symbol, rx, tx, batch"),
        (lambda h: np.stack([h.real, h.imag], 1), "batch,complex,rx,tx,subcarrier"),
    ],
)
def test_every_layout_reads_as_the_same_channels(cdl, h, tmp_path, arrange, axes):
    np.save(tmp_path / "h.npy", arrange(h))
    np.testing.assert_allclose(read(tmp_path / "h.npy", axes=axes), at_power(h, cdl), atol=1e-5)


def test_an_archive_with_several_arrays_needs_a_name(cdl, h, tmp_path):
    np.savez_compressed(tmp_path / "h.npz", first=h, second=h[:5])
    with pytest.raises(CommbenchError, match=r"first, second.*--variable"):
        read(tmp_path / "h.npz")
    np.testing.assert_allclose(read(tmp_path / "h.npz", variable="second"), at_power(h[:5], cdl), atol=1e-5)


def with_sample(h, value):
    h = h.copy()
    h[7] = value
    return h


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda h: with_sample(h, np.nan), "sample 7 holds NaN"),
        (lambda h: 0 * h, "Every sample .* is all zeros"),
        (lambda h: h[..., :100], "shape"),
        (lambda h: abs(h), "float32"),
        (lambda h: h[:0], "empty"),
        (lambda h: np.array([{"h": 1}]), "no array of numbers"),
    ],
)
def test_a_bad_array_is_refused_with_its_cause(h, tmp_path, spoil, words):
    np.save(tmp_path / "h.npy", spoil(h))
    with pytest.raises(CommbenchError, match=words):
        read(tmp_path / "h.npy")


@pytest.mark.parametrize(("name", "save"), [("h.npy", np.save), ("h.npz", np.savez)])
def test_a_truncated_file_is_refused(h, tmp_path, name, save):
    save(tmp_path / name, h)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50_000])
    with pytest.raises(CommbenchError, match="truncated"):
        read(tmp_path / name)


def test_training_holds_out_the_last_tenth(h, tmp_path):
    np.save(tmp_path / "h.npy", h)
    task = commbench.load_task("cdl-8x2", data=tmp_path / "h.npy")
    assert [task.size(split) for split in ("train", "validation", "test")] == [11, 1, 12]
    assert torch.equal(task.dataset("validation")[0], task.dataset("test")[11])


def save_v73(path, **arrays):
    """As MATLAB writes it: a 512-byte text header, then HDF5 with reversed axes and compound complex numbers."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            stored = np.ascontiguousarray(array.T)
            if np.iscomplexobj(stored):
                stored = stored.view([("real", stored.real.dtype), ("imag", stored.real.dtype)])
            file.create_dataset(name, data=stored, compression="gzip").attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_v5(path, **arrays):
    scipy.io.savemat(path, arrays, do_compression=True)


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


FORMATS = [("h.mat", save_v5), ("h.mat", save_v73), ("h.h5", save_hdf5), ("h.npz", np.savez_compressed)]


@pytest.mark.parametrize(("name", "save"), FORMATS)
@pytest.mark.parametrize(
    ("arrays", "variable"),
    [
        (lambda h: {"H": h}, None),
        (lambda h: {"H": h.astype(complex).transpose(3, 2, 0, 1), "snr": np.ones((1, 1))}, "H"),
        (lambda h: {"H": np.stack([h, h, h], 1).transpose(4, 1, 2, 3, 0)}, None),
        (lambda h: {"a": h.real, "b": h.imag}, "a,b"),
    ],
)
def test_every_format_reads_as_the_same_channels(cdl, h, tmp_path, monkeypatch, name, save, arrays, variable):
    monkeypatch.setattr("commbench.tasks.csi.channel_files._BLOCK_VALUES", 50_000)
    save(tmp_path / name, **arrays(h))
    np.testing.assert_allclose(read(tmp_path / name, variable=variable), at_power(h, cdl), atol=1e-5)


@pytest.mark.parametrize(("name", "save"), FORMATS)
@pytest.mark.parametrize("kept", [0, 100, 200_000])
def test_every_format_cut_short_is_refused(h, tmp_path, name, save, kept):
    save(tmp_path / name, H=h)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(CommbenchError, match="truncated"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda h: h[:8].transpose(0, 3, 1, 2),  # Eight samples, or eight ports?
        lambda h: np.stack([h.real, h.imag], 1),  # Which 2 is the antennas?
        lambda h: h.transpose(3, 0, 1, 2),  # Twelve samples, or one slot's symbols?
    ],
)
def test_an_ambiguous_layout_is_refused_with_the_choices(h, tmp_path, arrange):
    np.save(tmp_path / "h.npy", arrange(h))
    with pytest.raises(CommbenchError, match=r"ambiguous.*--axes \w+.* or --axes"):
        read(tmp_path / "h.npy")


def test_another_port_order(cdl, h, tmp_path):
    interleaved = h[:, :, [0, 4, 2, 6, 1, 5, 3, 7]]  # Row slowest, then column, then polarisation.
    np.save(tmp_path / "h.npy", interleaved)
    np.testing.assert_allclose(read(tmp_path / "h.npy", ports="row,column,polarization"), at_power(h, cdl), atol=1e-5)


def test_memory_does_not_grow_with_the_file(h, tmp_path, monkeypatch):
    import tracemalloc

    monkeypatch.setattr("commbench.tasks.csi.channel_files._BLOCK_VALUES", 50_000)
    np.savez(tmp_path / "h.npz", np.tile(h, (50, 1, 1, 1)))
    read(tmp_path / "h.npz")
    tracemalloc.start()
    commbench.load_task("cdl-8x2", data=tmp_path / "h.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "h.npz").stat().st_size / 8


@pytest.mark.parametrize(("settings", "subcarriers"), [({}, 624), ({}, 13), ({"ue_columns": 1}, 13)])
def test_an_eigenvector_task_takes_raw_channels_or_eigenvectors(tmp_path, settings, subcarriers):
    rx = 2 * settings.get("ue_columns", 2)
    raw = 1e-7 * np.random.default_rng(0).normal(size=(3, rx, 32, subcarriers, 2)).view(complex)[..., 0]
    bands = raw.reshape(3, rx, 32, 13, -1)
    vectors = np.linalg.eigh(np.einsum("nrisk,nrjsk->nsij", bands.conj(), bands))[1][..., :-3:-1].transpose(0, 3, 2, 1)
    for array, axes in [(raw, "batch,rx,tx,subband" if subcarriers == 13 else None), (5j * vectors, None)]:
        np.save(tmp_path / "h.npy", array)
        task = commbench.load_task("uma-32x4-rank2", settings=settings, data=tmp_path / "h.npy", axes=axes)
        found = task.sources("test", torch.arange(3)).numpy()
        np.testing.assert_allclose(abs((found.conj() * vectors).sum(2)), 1, atol=1e-3)


def test_a_sample_scores_the_same_whatever_its_gain_and_its_neighbours(h, tmp_path):
    losses = 10 ** -np.random.default_rng(0).uniform(0, 2, (12, 1, 1, 1))
    scores = []
    for array in (h, np.concatenate([h * losses, 100 * h[:1]])):
        np.save(tmp_path / "h.npy", array)
        task = commbench.load_task("cdl-8x2", data=tmp_path / "h.npy")
        scores.append(commbench.evaluate("klt", task, bits=144, samples=12).at(144).scores)
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)


def test_kept_gains_are_scaled_by_the_training_files_constant(cdl, h, tmp_path):
    def task(name, array):
        np.save(tmp_path / name, 1e-6 * array)
        return commbench.load_task("cdl-8x2", data=tmp_path / name, keep_gains=True)

    training = task("train.npy", cdl.draw(128).numpy())
    weights = commbench.train("klt", training, tmp_path / "run")
    for test in (task("a.npy", h), task("b.npy", np.concatenate([h, 100 * h[:1]]))):
        record = commbench.evaluate("klt", test, bits=144, samples=12, weights=weights, examples=12)
        np.testing.assert_allclose(record.examples[None], h * 1e-6 * training.data["scale"], atol=1e-4)


def test_blocked_users_are_left_out_and_counted_and_the_others_keep_their_numbers(cli, h):
    np.save("h.npy", h * (np.arange(12) % 3 > 0)[:, None, None, None])
    result = cli(
        "evaluate", "--codec", "klt", "--env", "cdl-8x2", "--bits", 36, "--data", "h.npy", "--per-sample", "s.csv"
    )
    assert "4 of its samples are all zeros" in result.err and "8 test samples" in result.out
    assert np.loadtxt("s.csv", delimiter=",", skiprows=1)[:, 1].tolist() == [1, 2, 4, 5, 7, 8, 10, 11]


def test_samples_last_are_not_taken_for_subcarriers(tmp_path):
    scipy.io.savemat(tmp_path / "h.mat", {"H": np.ones((52, 4, 32, 130), np.complex64)})
    with pytest.raises(CommbenchError, match="--axes batch,rx,tx,subcarrier or --axes subcarrier,rx,tx,batch"):
        commbench.load_task("uma-32x4", data=tmp_path / "h.mat")
    assert commbench.load_task("uma-32x4", data=tmp_path / "h.mat", axes="subcarrier,rx,tx,batch").size("test") == 130


def test_users_and_times_are_samples_in_the_order_of_the_users(cdl, h, tmp_path):
    np.save(tmp_path / "h.npy", h.reshape(4, 3, 2, 8, 624).swapaxes(0, 1))
    with pytest.raises(CommbenchError, match=r"ambiguous.*time"):
        read(tmp_path / "h.npy")
    np.testing.assert_allclose(read(tmp_path / "h.npy", axes="time,user,rx,tx,subcarrier"), at_power(h, cdl), atol=1e-5)


def cells(h):
    array = np.empty((1, len(h)), object)
    array[0] = list(h.transpose(0, 3, 1, 2))
    return array


@pytest.mark.parametrize(
    ("content", "variable"),
    [
        (lambda h: {"run": {"link": {"H": h}, "note": "text"}}, "run.link.H"),
        (lambda h: {"H": cells(h)}, None),
        (lambda h: {"users": np.rec.fromarrays([cells(h), cells(h)], names="H,other")}, "users.H"),
    ],
)
def test_structs_and_cells_are_read(cdl, h, tmp_path, content, variable):
    scipy.io.savemat(tmp_path / "h.mat", content(h))
    np.testing.assert_allclose(read(tmp_path / "h.mat", variable=variable), at_power(h, cdl), atol=1e-5)


def test_a_cell_array_in_a_struct_is_read_from_version_7_3(cdl, h, tmp_path):
    save_v73(tmp_path / "h.mat", **{f"#refs#/{n}": sample for n, sample in enumerate(h)})
    with h5py.File(tmp_path / "h.mat", "r+") as file:
        file.create_group("run").attrs["MATLAB_class"] = np.bytes_("struct")
        references = [[file[f"#refs#/{n}"].ref] for n in range(len(h))]
        file.create_dataset("run/H", data=references, dtype=h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")
    np.testing.assert_allclose(read(tmp_path / "h.mat", variable="run.H"), at_power(h, cdl), atol=1e-5)


def test_valid_files_with_odd_content_are_read(cdl, h, tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    scipy.io.savemat(tmp_path / "h.mat", {"H": h})
    header = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 1, 1)) + element(1, b"")
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    with (tmp_path / "h.mat").open("ab") as file:  # Class 17 is an object, such as a string.
        file.write(
            element(14, element(6, struct.pack("<II", 17, 0)) + names + element(14, header + element(6, bytes(4))))
        )
    save_hdf5(tmp_path / "h.h5", H=h, nothing=h5py.Empty("f"))
    with (tmp_path / "h.npy").open("wb") as file:
        np.savez(file, H=h)
    for name in ("h.mat", "h.h5", "h.npy"):
        np.testing.assert_allclose(read(tmp_path / name), at_power(h, cdl), atol=1e-5)


@pytest.mark.parametrize("per_block", [1, 12])
def test_of_51_resource_blocks_the_last_subband_has_three(tmp_path, per_block):
    beams = np.exp(1j * np.outer(np.arange(32), np.arange(13)))
    np.save(tmp_path / "h.npy", np.ones((2, 4, 1, 1)) * beams.repeat(4 * per_block, 1)[:, : 51 * per_block])
    found = commbench.load_task("uma-32x4", data=tmp_path / "h.npy").sources("test", torch.arange(2)).numpy()
    np.testing.assert_allclose(abs((found * beams).sum(2)), 32**0.5, rtol=1e-4)
    assert commbench.load_task("uma-32x4", settings={"subcarriers": 612}).draw(1).shape == (1, 1, 32, 13)


def test_modalities_with_the_samples_last_are_refused_until_they_are_named(tmp_path):
    depth, rgb = np.random.default_rng(0).random((6, 8, 20)), np.random.default_rng(1).random((6, 8, 3, 20))
    scipy.io.savemat(tmp_path / "f.mat", {"depth": depth, "rgb": rgb})
    with pytest.raises(CommbenchError, match=r"ambiguous.*for 6 samples.*for 20"):
        commbench.load_task("mnist-svhn", data=tmp_path / "f.mat")
    found = commbench.load_task("mnist-svhn", data=tmp_path / "f.mat", axes="...,sample").dataset("test")[:]
    np.testing.assert_allclose(found["rgb"], rgb.transpose(3, 2, 0, 1), atol=1e-6)


def test_the_files_that_an_image_folder_skips_are_counted(tmp_path, capsys):
    smooth_image(0).save(tmp_path / "a.png")
    for name in ("b.heic", "c.HEIC", "d.txt", ".DS_Store"):
        (tmp_path / name).touch()
    commbench.load_task("awgn-1x1", data=tmp_path)
    assert "Skipped 3 files" in (said := capsys.readouterr().err) and "2 .heic, 1 .txt" in said
