"""Figures of records. They are not pyplot's, so the caller's matplotlib state is left alone."""

import re
import zlib
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from commbench.core.environment import Environment
from commbench.core.errors import CommbenchError
from commbench.core.files import atomic_write, find_replaceable_path
from commbench.core.metrics import Metric
from commbench.harness.plugins import registered, registered_recipe
from commbench.harness.records import Record

_COLOURS = (0, 1, 2, 4, 3, 7, 9, 5, 6, 8)  # Of the palette, with the easiest to tell apart first.
_MARKERS = "osD^vPX"
# A figure names its creator, so that a later run may replace it, and has no date, so that its bytes are reproducible.
_METADATA: dict[str, dict[str, str | None]] = {
    "png": {"Software": "commbench"},
    "pdf": {"Creator": "commbench", "CreationDate": None},
    "svg": {"Creator": "commbench", "Date": None},
    "eps": {"Creator": "commbench"},
}
_FIGURE_PATTERNS = (
    rb"\x89PNG.*Software\0commbench",
    rb"<\?xml.*<dc:title>commbench<",
    rb"%!PS.*%%Creator: commbench",
    rb"\xff\xd8.*\xff\xfe..commbench",  # A JPEG comment.
)
_MATPLOTLIB_PDF_HEADER = b"%PDF-1.4\n%\xac\xdc \xab\xba\n"
_LOOKS: dict[str, dict[str, Any]] = {
    "reference": {"linestyle": "--", "marker": "_"},
    "unchecked": {"linestyle": "-.", "markerfacecolor": "white"},
    "paper": {"linestyle": ":", "markerfacecolor": "white"},
}


def figure_format(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise CommbenchError(f"Cannot tell a figure's format from {path}. End it in .png, .pdf or .svg.")
    return suffix


def write_figure(figure: Figure, stream: BinaryIO, form: str) -> None:
    options: dict[str, Any] = {"metadata": _METADATA.get(form)}
    if form in ("jpg", "jpeg"):
        options["pil_kwargs"] = {"comment": "commbench"}
    with rc_context({"svg.hashsalt": "commbench"}):  # Without random ids, the same figure is the same bytes.
        figure.savefig(stream, format=form, dpi=130, **options)


def is_generated_figure(path: Path) -> bool:
    """Return whether a file is a figure that `write_figure` wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        head = stream.read(4_096)
        # A PDF's metadata is at its end. A paper that includes a figure copies that, but not matplotlib's header.
        if head.startswith(_MATPLOTLIB_PDF_HEADER):
            return b"/Creator (commbench)" in head + stream.read()
    return any(re.match(pattern, head, re.DOTALL) for pattern in _FIGURE_PATTERNS)


def save_figure(figure: Figure, path: Path, replace: bool = False) -> Path:
    """Write a figure and return its path. Unless `replace`, it goes beside a file that commbench did not write."""
    form = figure_format(path)
    if not replace:
        path = find_replaceable_path(path, is_generated_figure)
    with atomic_write(path) as stream:
        write_figure(figure, stream, form)
    return path


def plain(text: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


@cache
def _registered_colours() -> dict[str, int]:
    """Each codec in turn takes the colour that the fewest of its rivals on any board have."""
    boards, colours = (
        {name: set(registered_recipe(entry).envs) for name, entry in registered().items()},
        dict[str, int](),
    )
    for name in sorted(boards, key=lambda name: -len(boards[name])):
        taken = [colour for other, colour in colours.items() if boards[other] & boards[name]]
        colours[name] = min(_COLOURS, key=taken.count)
    return colours


def look_of(codec: str) -> dict[str, Any]:
    """A codec's colour and marker, the same on every figure."""
    colours = _registered_colours()
    number = list(colours).index(codec) if codec in colours else zlib.crc32(codec.encode())
    colour = sns.color_palette("colorblind")[colours.get(codec, number % len(_COLOURS))]
    return {"color": colour, "marker": _MARKERS[number % len(_MARKERS)]}


def draw_curves(axes: Axes, frame: pd.DataFrame, x: str, metric: Metric, labels: pd.Series | None = None) -> None:
    """A line for each label, by default each `codec`, with its interval. The caller places the legend."""
    frame = frame.assign(label=frame.codec if labels is None else labels)
    ends = [metric.name + end for end in ("_low", "_high") if metric.name + end in frame]
    frame = frame.astype(dict.fromkeys([x, metric.name, *ends], float)).dropna(subset=metric.name).sort_values(x)
    for label, rows in frame.groupby("label"):
        look = look_of(rows.codec.iloc[0]) | _LOOKS.get(rows.status.iloc[0] if "status" in rows else "", {})
        sns.lineplot(
            rows,
            x=x,
            y=metric.name,
            estimator=None,
            ax=axes,
            label=plain(label),
            legend=False,
            markeredgecolor=look["color"],
            markersize=5,
            **look,
        )
        if ends:
            axes.fill_between(rows[x], rows[ends[0]], rows[ends[1]], color=look["color"], alpha=0.2, linewidth=0)
    axes.set_ylabel(metric.label)
    axes.grid(visible=True, alpha=0.3)


def draw_points(axes: Axes, frame: pd.DataFrame, environment: Environment, labels: pd.Series | None = None) -> None:
    """The ranking metric against the operating point. A codec stands at the bits that it sent."""
    axis, points = environment.axis, frame[environment.axis.name].astype(float)
    sent = frame.mean_bits.astype(float).where(lambda bits: bits > 0, points) if "mean_bits" in frame else points
    draw_curves(axes, frame.assign(place=sent), "place", environment.metrics[0], labels)
    axes.set(xscale="log" if axis.logarithmic else "linear", xlabel="Bits sent" if "mean_bits" in frame else axis.label)
    ticks, shown = sorted({*points, *([round(sent.min())] if sent.min() < points.min() else [])}), -np.inf
    places = np.log(ticks) if axis.logarithmic else np.array(ticks)
    names = []
    for tick, place in zip(ticks, places, strict=True):  # A label that would run into the last one is left out.
        clear = place - shown >= 0.09 * np.ptp(places)
        names.append(f"{tick:g}" * bool(clear))
        shown = place if clear else shown
    axes.set_xticks(ticks, names)
    axes.minorticks_off()


def draw_curve(axes: Axes, record: Record) -> None:
    draw_points(axes, record.to_frame().assign(status=record.status), record.setting)


def draw_cdf(axes: Axes, record: Record) -> None:
    metric = record.ranking_metric
    for point in record.points:
        sns.ecdfplot(metric.convert(point.per_sample[metric.quantity]), label=f"{point[record.point_name]:g}", ax=axes)
    axes.set(xlabel=f"{metric.label} of a sample", ylabel="Share of samples at or below")
    axes.legend(title=record.setting.axis.label)
    axes.grid(alpha=0.3)


def draw_strip(axes: Axes, record: Record) -> None:
    """A row for each example image: the original, then its reconstruction at each point."""
    images = np.clip(np.stack(list(record.examples.values())), 0, 1)  # [column, row, colour, height, width]
    gap = max(1, images.shape[-1] // 32)
    images = np.pad(images, [(0, 0)] * 3 + [(gap, gap)] * 2, constant_values=1)
    columns, rows, _, height, width = images.shape
    sheet = images.transpose(1, 3, 0, 4, 2).reshape(rows * height, columns * width, 3)
    axes.imshow(sheet, extent=(-0.5, columns - 0.5, rows * height / width, 0))
    axes.set_xticks(range(columns), ["Original" if point is None else f"{point:g}" for point in record.examples])
    axes.set(yticks=[], xlabel=record.setting.axis.label, frame_on=False)
    axes.tick_params(length=0)


def record_figure(record: Record) -> Figure:
    """The curve, the distribution over samples, and any example images."""
    panels = [draw_curve, draw_cdf, *([draw_strip] if record.examples else [])]
    figure = Figure(figsize=(5 * len(panels), 4), layout="constrained")
    for draw, axes in zip(panels, figure.subplots(1, len(panels)), strict=True):
        draw(axes, record)
    figure.suptitle(plain(f"{record.codec} on {record.env_label}{'' if record.official else ' (unofficial)'}"))
    return figure
