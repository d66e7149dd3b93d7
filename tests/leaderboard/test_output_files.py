"""Figures and tables replace only files that commbench wrote, and keep small values."""

from pathlib import Path

import pandas
import pytest
from matplotlib.figure import Figure

from commbench.leaderboard.figures import save_figure
from commbench.leaderboard.formats import csv_bytes, save_csv

SUFFIXES = pytest.mark.parametrize("suffix", ["png", "pdf", "svg", "eps", "jpg"])
EVALUATE = ("evaluate", "--codec", "klt", "--env", "cdl-8x2", "--bits", 36, "--samples", 2)


@SUFFIXES
def test_save_figure_replaces_generated_figure(tmp_path, suffix):
    path = tmp_path / f"figure.{suffix}"
    assert [save_figure(Figure(), path) for _ in range(2)] == [path, path]


@SUFFIXES
def test_save_figure_writes_beside_user_figure(tmp_path, suffix):
    figure = Figure()
    figure.suptitle("commbench")
    path = tmp_path / f"figure.{suffix}"
    figure.savefig(path)
    content = path.read_bytes()
    assert save_figure(Figure(), path).name == f"figure-2.{suffix}"
    assert path.read_bytes() == content


@pytest.mark.parametrize("command", [EVALUATE, ("compare", "csi-schedule")])
def test_plot_refuses_to_replace_paper_that_includes_figure(cli, command):
    content = b"%PDF-1.5\n1 0 obj << /PTEX.InfoDict << /Creator (commbench) >> >>"
    Path("paper.pdf").write_bytes(content)
    assert cli(*command, "--plot", "paper.pdf").status == 2
    assert Path("paper.pdf").read_bytes() == content


def test_plot_replaces_any_file_on_request(cli):
    Path("figure.png").write_text("mine")
    assert cli("compare", "csi-schedule", "--plot", "figure.png", "--replace").status == 0
    assert Path("figure.png").read_bytes().startswith(b"\x89PNG")


def test_save_csv_writes_beside_user_table(tmp_path):
    path = tmp_path / "curves.csv"
    path.write_text("snr,bler\n0,0.1\n")
    assert [save_csv(path, ["codec"], [["klt"]]).name for _ in range(2)] == ["curves-2.csv", "curves-2.csv"]
    assert path.read_text() == "snr,bler\n0,0.1\n"


def test_csv_keeps_six_significant_digits_of_small_values():
    frame = pandas.DataFrame({"mse": [1.2345678e-7, 31.12345678]})
    assert csv_bytes(frame).split() == [b"mse", b"1.23457e-07", b"31.123457"]
