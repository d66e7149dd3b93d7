"""A record as a table for the terminal, and its samples as CSV."""

import numpy as np
import pandas as pd

from commbench.core.console import print_table
from commbench.harness.records import Point, Record
from commbench.leaderboard.formats import csv_bytes, short_count, short_time

_COSTS = {"mean_bits": "Bits sent", "compression_rate": "Compression rate"}


def per_sample_csv(record: Record) -> bytes:
    """One row per point and sample, with each metric in its own unit."""
    frames = []
    for point in record.points:
        numbers = np.arange(record.samples) if record._places is None else record._places[: record.samples]
        values = {metric.name: metric.convert(point.per_sample[metric.quantity]) for metric in record.metrics}
        frames.append(pd.DataFrame({record.point_name: point[record.point_name], "sample": numbers, **values}))
    return csv_bytes(pd.concat(frames))


def _cells(record: Record, point: Point) -> dict[str, str]:
    cells = {
        label: f"{value:.2f}".removesuffix(".00")
        for name, label in _COSTS.items()
        if (value := point.scores.get(name)) is not None
    }
    for metric in record.metrics:
        low, high = point.intervals[metric.name]
        cells[metric.label] = f"{point[metric.name]:.{metric.decimals}f}"
        if metric.name == record.ranked_by:
            cells["  95% interval"] = f"{low:.{metric.decimals}f}, {high:.{metric.decimals}f}"
    sizes = {
        "Parameters": point.parameters,
        "Model bytes": point.model_bytes,
        "Encoder MACs": point.encoder_macs,
        "Decoder MACs": point.decoder_macs,
    }
    cells |= {label: short_count(count) for label, count in sizes.items() if count is not None}
    if point.timing:
        cells |= {"Encode (ms)": short_time(point.timing.encode_ms), "Decode (ms)": short_time(point.timing.decode_ms)}
    return cells


def print_record(record: Record) -> None:
    standing = "official" if record.official else f"unofficial: {'; '.join(record.unofficial_because)}"
    print(f"{record.codec} on {record.env_label}, {record.samples:,} {record.split} samples ({standing})\n")
    columns = [_cells(record, point) for point in record.points]
    labels = dict.fromkeys(label for column in columns for label in column)
    print_table(
        [record.setting.axis.label, *(f"{point[record.point_name]:g}" for point in record.points)],
        ([label, *(column.get(label, "") for column in columns)] for label in labels),
        numbers=True,
    )
    if omitted := sorted({kind for point in record.points for kind in point.macs_omit}):
        print(f"\nThe MACs leave out {', '.join(omitted)}.")
