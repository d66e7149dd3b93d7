"""The CSV, the table and the figure of a sweep."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from commbench.core.errors import CommbenchError
from commbench.core.files import require_replaceable, write_bytes
from commbench.core.metrics import Axis, Metric
from commbench.harness.records import Record
from commbench.leaderboard.figures import draw_curves, is_generated_figure, plain, save_figure
from commbench.leaderboard.formats import Table, csv_bytes, figure_text

_CSV_PATTERN = rb"\Acodec,.*,status,.*,training_device"
_MARKDOWN_PATTERN = rb"\A\*\*.+\*\*\n\n\| .+\n\|---\|"
_TRANSFER_MARK = "*"
_TRANSFER_NOTE = f"{_TRANSFER_MARK} marks weights that were trained on another environment"


def _get_output_paths(output_directory: Path, name: str) -> list[Path]:
    return [output_directory / f"{name}{suffix}" for suffix in (".csv", ".md", ".png")]


def check_output_directory(output_directory: Path, name: str) -> None:
    """Refuse an output directory in which the sweep would replace a file that no sweep wrote."""
    if output_directory.is_file():
        raise CommbenchError(f"{output_directory} is a file. --out takes a directory.")
    csv_path, markdown_path, figure_path = _get_output_paths(output_directory, name)
    advice = "Choose another --out"
    require_replaceable(csv_path, _CSV_PATTERN, "a sweep's", advice)
    csv_content = csv_path.read_bytes() if csv_path.is_file() else b""
    require_replaceable(markdown_path, _MARKDOWN_PATTERN if csv_content else None, "a sweep's", advice)
    if not is_generated_figure(figure_path):
        # Release 0.3 wrote no `transferred` column, and its figures have only matplotlib's mark.
        is_from_release_0_3 = bool(csv_content) and not re.match(rb".*,transferred\b", csv_content)
        require_replaceable(figure_path, rb"Matplotlib" if is_from_release_0_3 else None, "a sweep's", advice)


def _get_row_labels(frame: pd.DataFrame, over: list[str], axis: Axis) -> pd.Series:
    """Return each entry's name, with its operating point if the sweep has several."""
    if frame[axis.name].nunique() == 1 or axis.name in over:
        return frame.codec
    return frame.codec + ", " + frame[axis.name].map("{:g}".format) + f" {axis.unit}"


def _pivot(frame: pd.DataFrame, over: list[str], axis: Axis, values: pd.Series) -> pd.DataFrame:
    """Arrange `values` with a row for each entry and point, and a column for each scenario."""
    rows = _get_row_labels(frame, over, axis)
    columns = frame[over].astype(object).map(str).agg(", ".join, axis=1)
    cells = pd.DataFrame({"row": rows, "column": columns, "value": values}).drop_duplicates(["row", "column"])
    wide = cells.pivot(index="row", columns="column", values="value")
    wide = wide.reindex(index=rows.unique(), columns=columns.unique())
    return wide.rename_axis(index=", ".join(over), columns=None)


def _format_scores(frame: pd.DataFrame, metric: Metric, decimals: int) -> pd.Series:
    scores = frame[metric.name].map(lambda score: figure_text(score, decimals), na_action="ignore").astype("string")
    return scores + frame.transferred.map({True: _TRANSFER_MARK, False: ""})


def _draw_sweep_curves(frame: pd.DataFrame, field: str, axis: Axis, metric: Metric) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    values = frame[field].unique()
    positions = frame[field].map({value: index for index, value in enumerate(values)})
    labels = _get_row_labels(frame, [field], axis)
    has_transfer = frame.transferred.groupby(labels).transform("any")
    labels = labels.where(~has_transfer, labels + _TRANSFER_MARK)
    draw_curves(axes, frame.assign(position=positions), "position", metric, labels)
    axes.set_xticks(range(len(values)), map(str, values))
    axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False, fontsize=9)
    return figure


def _draw_sweep_matrix(frame: pd.DataFrame, over: list[str], axis: Axis, metric: Metric) -> Figure:
    scores = _pivot(frame, over, axis, frame[metric.name]).astype(float).rename(index=plain, columns=plain)
    texts = _pivot(frame, over, axis, _format_scores(frame, metric, metric.decimals - 1))
    figure = Figure(figsize=(4.5 + 0.8 * scores.shape[1], 2 + 0.35 * len(scores)), layout="constrained")
    axes = sns.heatmap(
        scores,
        annot=texts.to_numpy(object, na_value=""),
        fmt="",
        cmap="viridis" if metric.higher_is_better else "viridis_r",
        ax=figure.subplots(),
        cbar_kws={"label": metric.label},
    )
    axes.set_xticks(np.arange(scores.shape[1]) + 0.5, scores.columns, rotation=25, ha="right")
    axes.tick_params(axis="y", rotation=0)
    axes.set_ylabel("")
    return figure


def _draw_sweep(frame: pd.DataFrame, over: list[str], axis: Axis, metric: Metric, title: str) -> Figure:
    """Draw curves over one numeric field, and otherwise a matrix."""
    values = frame[over[0]].unique()
    is_numeric = all(isinstance(value, int | float | np.number) or value == "none" for value in values)
    if len(over) == 1 and len(values) > 1 and is_numeric:
        figure = _draw_sweep_curves(frame, over[0], axis, metric)
    else:
        figure = _draw_sweep_matrix(frame, over, axis, metric)
    figure.axes[0].set(xlabel=plain(", ".join(over)), title=plain(title))
    if frame.transferred.any():
        figure.supxlabel(_TRANSFER_NOTE, fontsize=9)
    return figure


def write_sweep(
    frame: pd.DataFrame, records: list[Record], over: list[str], output_directory: Path, name: str
) -> tuple[Table, list[Path]]:
    """Write the CSV, the table in Markdown and the figure, and return the table and the three paths."""
    check_output_directory(output_directory, name)
    first = records[0]
    axis = first.setting.axis
    metric = first.ranking_metric
    title = metric.label
    if frame[axis.name].nunique() == 1:
        title += f" at {frame[axis.name].iloc[0]:g} {axis.unit}"
    if len({record.env for record in records}) == 1 and not first.data:
        title += f" on {first.env}"
    cells = _pivot(frame, over, axis, _format_scores(frame, metric, metric.decimals))
    table = Table.of(f"{title}. {_TRANSFER_NOTE}" if frame.transferred.any() else title, cells)
    paths = _get_output_paths(output_directory, name)
    csv_path, markdown_path, figure_path = paths
    write_bytes(csv_path, csv_bytes(frame, exact_columns=over))
    write_bytes(markdown_path, table.markdown().encode())
    save_figure(_draw_sweep(frame, over, axis, metric, title), figure_path, replace=True)
    return table, paths
