"""A board as a paper sets it, and as a 3GPP contribution does."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from commbench.core.metrics import Metric
from commbench.leaderboard.boards import Board
from commbench.leaderboard.formats import Table, figure_text, interval_text, short_count, short_time

Row = dict[str, Any]


def rows_of(frame: pd.DataFrame) -> list[Row]:
    """Without their missing values."""
    return [{name: value for name, value in row.items() if not pd.isna(value)} for row in frame.to_dict("records")]


def _wide(board: Board, title: str, cell: Callable[[Row], str]) -> Table:
    """An entry a row, and a point a column."""
    cells = pd.DataFrame({"label": board.labels, "point": board.frame[board.axis.name], "status": board.frame.status})
    cells["text"] = [cell(row) for row in rows_of(board.frame)]
    shown = cells[cells.text != ""].sort_values("status", kind="stable")
    wide = shown.pivot(index="label", columns="point", values="text")
    wide = wide.reindex(index=shown.label.unique(), columns=sorted(cells.point.unique()))
    return Table.of(title, wide.rename(columns="{:g}".format).rename_axis(index=board.axis.label, columns=None))


def _score(row: Row, metric: Metric) -> str:
    if metric.name not in row:
        return ""
    spread = f" ± {row['spread']:.{metric.decimals}f} ({row['seeds']})" if "spread" in row else ""
    return figure_text(row[metric.name], metric.decimals) + spread


def score_table(board: Board) -> Table:
    note = ", as mean ± standard deviation (seeds)" * ("spread" in board.frame)
    return _wide(board, f"{board.metric.label} on {board.title}{note}", lambda row: _score(row, board.metric))


def _interval(row: Row, name: str, decimals: int) -> str:
    if f"{name}_low" not in row:
        return figure_text(row[name], decimals, "+") if name in row else ""
    return interval_text(row[name], row[f"{name}_low"], row[f"{name}_high"], decimals)


def difference_table(board: Board) -> Table | None:
    if "difference" not in board.frame:
        return None
    title = f"{board.metric.label} minus that of {board.frame.against.dropna().iloc[0]}, with paired 95% intervals"
    return _wide(board, title, lambda row: _interval(row, "difference", board.metric.decimals))


def long_table(board: Board, metrics: Sequence[Metric], cost: bool) -> Table:
    """A row for each entry and point, with each metric, its gain if the frame has one, and the costs."""
    lines, rows = [], rows_of(board.frame)
    for label, row in zip(board.labels, rows, strict=True):
        line = {"Codec": label, board.axis.label: f"{row[board.axis.name]:g}"}
        for metric in metrics:
            line[metric.label] = _score(
                {k: v for k, v in row.items() if metric == board.metric or k != "spread"}, metric
            )
            if f"{metric.name}_gain" in board.frame:
                line[f"{metric.label}: gain (%)"] = _interval(row, f"{metric.name}_gain", 1)
        if cost:
            line |= {"Bits sent": f"{round(row['mean_bits'], 1):g}"} if "mean_bits" in row else {}
            line |= {label: cost_text(row, name) for name, label in COSTS.items()}
        lines.append(line)
    notes = [board.title]
    if "against" in board.frame and any(f"{metric.name}_gain" in board.frame for metric in metrics):
        notes += [f"Gains are over {board.frame.against.dropna().iloc[0]}, with paired 95% intervals"]
    if cost and (omitted := {kind for row in rows for kind in row.get("macs_omit", "").split("; ") if kind}):
        notes += [f"A + marks a count that leaves out other work: {', '.join(sorted(omitted))}"]
    return Table.of(". ".join(notes), pd.DataFrame(lines).set_index("Codec"))


COSTS = {
    "parameters": "Parameters",
    "model_bytes": "Model bytes",
    "encoder_macs": "Encoder MACs",
    "decoder_macs": "Decoder MACs",
    "encode_ms": "Encode (ms)",
    "decode_ms": "Decode (ms)",
}


def cost_text(row: Row, name: str) -> str:
    if name not in row:
        return ""
    if name in ("encode_ms", "decode_ms"):
        return short_time(row[name])
    return short_count(row[name]) + " +" * (name.endswith("_macs") and "macs_omit" in row)
