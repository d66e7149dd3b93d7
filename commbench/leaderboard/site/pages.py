"""What a board's page shows, as plain values for its template."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from commbench.core.metrics import Metric
from commbench.core.processes import command_line
from commbench.core.recipe import Recipe
from commbench.harness.intervals import estimate, resampled_means
from commbench.harness.plugins import registered, registered_recipe
from commbench.harness.records import Record, Submission
from commbench.leaderboard.board_tables import COSTS, Row, cost_text, rows_of
from commbench.leaderboard.boards import Board, csv_name
from commbench.leaderboard.formats import figure_text, interval_text, short_count
from commbench.leaderboard.quoted import quoted_entries
from commbench.leaderboard.store import entrants

_MEANINGS = {
    "parameters": "Trained or fitted numbers at both ends",
    "model_bytes": "The size of the stored arrays at both ends, in the data types that the model runs with",
    "encoder_macs": "Multiply-accumulates for one sample. A + marks a count that leaves out other work",
    "decoder_macs": "The same for the decoder",
    "encode_ms": "Processor time for one sample, on one thread",
    "decode_ms": "The same for the decoder",
}


class Column(NamedTuple):
    name: str
    label: str
    meaning: str
    better: str
    """"higher" or "lower"."""


class BoardPage:
    def __init__(self, board: Board, records: dict[str, Record]) -> None:
        self.board, self.environment, self.metric, self._records = board, board.environment, board.metric, records
        self.csv, self.name = csv_name(board.title), Path(csv_name(board.title)).stem
        self.rows = [row | {"label": label} for row, label in zip(rows_of(board.frame), board.labels, strict=True)]
        self._quoted = {entry.codec: entry for entry in quoted_entries(board.title)}
        self._declared = entrants(board.title)

    def score(self, row: Row, metric: Metric | None = None) -> str:
        """A quoted figure keeps its source's precision."""
        metric = metric or self.metric
        decimals = self._quoted[row["codec"]].decimals if row["status"] == "paper" else metric.decimals
        return figure_text(row[metric.name], decimals) if metric.name in row else ""

    def point_label(self, row: Row) -> str:
        axes = {axis.name: axis for axis in (*self.environment.contested, self.board.axis)}
        return ", ".join(f"{row[name]:g} {axes[name].unit}" for name in self.board.contest)

    @cached_property
    def columns(self) -> list[Column]:
        frame = self.board.frame.dropna(axis="columns", how="all")
        frame = frame.drop(columns=[name + end for name in frame for end in ("_low", "_high")], errors="ignore")
        metrics = [
            m for m in dict.fromkeys((self.metric, *map(self.environment.metric, frame))) if m and m.name in frame
        ]
        columns = [Column(m.name, m.label, m.description, "higher" if m.higher_is_better else "lower") for m in metrics]
        columns += [Column("mean_bits", "Bits sent", "The mean payload, which may be under the budget", "lower")]
        columns += [Column(name, label, _MEANINGS[name], "lower") for name, label in COSTS.items()]
        return [column for column in columns if column.name in frame]

    def cell(self, row: Row, column: Column) -> str:
        if metric := self.environment.metric(column.name):
            return self.score(row, metric)
        if column.name in COSTS:
            return cost_text(row, column.name)
        return f"{round(row[column.name], 1):g}" if column.name in row else ""

    def interval(self, row: Row) -> str:
        ends = [row.get(f"{self.metric.name}_{end}") for end in ("low", "high")]
        return " to ".join(figure_text(end, self.metric.decimals) for end in ends if end is not None)

    @cached_property
    def points(self) -> dict[str, list[Row]]:
        """The rows of each contest, best first, under an id for links."""
        found: dict[str, list[Row]] = {}
        for row in self.rows:
            found.setdefault("at-" + "-".join(f"{row[name]:g}" for name in self.board.contest), []).append(row)
        return found

    @cached_property
    def main_point(self) -> str:
        """Of those with the most rows, the middle one."""
        sizes = {key: (sum("rank" in row for row in rows), len(rows)) for key, rows in self.points.items()}
        busiest = [key for key, size in sizes.items() if size == max(sizes.values())]
        return busiest[(len(busiest) - 1) // 2]

    @property
    def headline(self) -> tuple[Row, Row | None]:
        """The leader at the main point, and the best classical row."""
        rows = self.points[self.main_point]
        return rows[0], next((row for row in rows if self._recipe(row).classical), None)

    @cached_property
    def overview(self) -> tuple[list[float], dict[str, dict[float, Row]]]:
        """The points, and each entry's row at each."""
        by_entry: dict[str, dict[float, Row]] = {}
        for row in [*self.points[self.main_point], *self.rows]:
            by_entry.setdefault(row["label"], {})[row[self.board.axis.name]] = row
        ordered = dict(sorted(by_entry.items(), key=lambda item: "rank" not in next(iter(item[1].values()))))
        return sorted({row[self.board.axis.name] for row in self.rows}), ordered

    @cached_property
    def differences(self) -> dict[str, dict[str, dict[str, tuple[str, bool]]]]:
        """Point -> the row to compare against -> row -> the paired difference, and whether its interval holds zero."""
        metric, axis = self.metric, self.board.axis.name
        scored = [
            row for row in self.rows if row["status"] != "paper" and self._records[row["codec"]].points[0].per_sample
        ]
        if not scored:
            return {}
        values = np.column_stack(
            [self._records[row["codec"]].at(row[axis]).per_sample[metric.quantity] for row in scored]
        )
        resampled = metric.convert(resampled_means(values, self._records[scored[0]["codec"]].draws_per_source)).T
        found: dict[str, dict[str, dict[str, tuple[str, bool]]]] = {}
        for base, base_scores in zip(scored, resampled, strict=True):
            own = found.setdefault(f"{base[axis]:g}", {}).setdefault(base["label"], {})
            for row, scores in zip(scored, resampled, strict=True):
                if row is not base and row[axis] == base[axis]:
                    gap = estimate(row[metric.name] - base[metric.name], scores - base_scores)
                    own[row["label"]] = interval_text(*gap, metric.decimals), gap.low <= 0 <= gap.high
        return found

    def _submission(self, row: Row) -> Submission | None:
        if row["status"] == "paper":
            return None
        return self._records[row["codec"]].source or self._declared.get(row["codec"])

    def _recipe(self, row: Row) -> Recipe:
        entry = registered().get(submission.codec) if (submission := self._submission(row)) else None
        return registered_recipe(entry) if entry else Recipe()

    @cached_property
    def entries(self) -> dict[str, dict[str, Any]]:
        """What is said of each entry, by its label."""
        found = {}
        for number, (label, rows) in enumerate(self.overview[1].items()):
            row = rows[max(rows)]
            about: dict[str, Any] = {"anchor": f"row-{number}", "row": row}
            if row["status"] == "paper":
                quoted = self._quoted[row["codec"]]
                found[label] = about | {"citation": quoted.citation, "link": quoted.link, "differences": quoted.note}
                continue
            recipe, submission = self._recipe(row), self._submission(row)
            about |= recipe.model_dump(include={"citation", "link", "differences"})
            about["description"] = self._records[row["codec"]].description or recipe.description
            about["seen"] = short_count(row.get("training_samples") or None)
            states = {own["converged"] for own in rows.values() if "converged" in own}
            about["converged"] = "at some points" if "yes" in states and len(states) > 1 else min(states, default="")
            if submission:
                about["command"] = command_line("leaderboard", "--rerun", "--env", self.name, "--codec", row["codec"])
            found[label] = about
        return found
