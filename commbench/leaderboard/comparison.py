"""`compare`: any records side by side, with seeds grouped and the shipped rows alongside."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from commbench.core.catalog import load_environment
from commbench.core.console import say
from commbench.core.environment import Environment
from commbench.core.errors import CommbenchError, unknown
from commbench.core.metrics import Metric
from commbench.core.registry import newest_ids, standard_files
from commbench.harness.intervals import draw_seed_errors, estimate, resampled_means
from commbench.harness.records import Point, Record
from commbench.leaderboard.boards import Board
from commbench.leaderboard.formats import frame_of
from commbench.leaderboard.quoted import quoted_rows
from commbench.leaderboard.series import Series, compute_score, get_sample_values, group_records, is_duplicate
from commbench.leaderboard.store import board_records, record_paths


@dataclass(frozen=True)
class View:
    """What a comparison shows."""

    shipped: bool = True
    against: str | None = None
    metrics: tuple[str, ...] = ()
    gain: bool = False
    cost: bool = False
    declared_seeds: tuple[str, ...] = ()
    """Codecs whose records the user has declared to be seeds of one model."""

    def chosen(self, environment: Environment) -> list[Metric]:
        return list(filter(None, map(environment.metric, self.metrics))) or [environment.metrics[0]]


@dataclass(frozen=True)
class _Cell:
    """One metric of one row at one operating point."""

    seed_scores: list[float]
    resampled: np.ndarray | None
    """Draws of the mean score over the test samples and the seeds. None without per-sample values."""

    @property
    def score(self) -> float:
        return float(np.mean(self.seed_scores))


def _is_standard(record: Record) -> bool:
    """Whether its samples are the first of a board's test set."""
    known = record.env in standard_files() and load_environment(record.env).fingerprint == record.env_fingerprint
    return known and record.split == "test" and record.data is None


def _compute_cells(reference: Record, all_series: list[Series], metric: Metric) -> dict[tuple[str, float], _Cell]:
    """Score each row at each point, by its label and the point. All share their resamples of the test set."""
    runs_by_key = {(series.label, point): runs for series in all_series for point, runs in series.runs.items()}
    paired_keys = [key for key, runs in runs_by_key.items() if all(metric.quantity in run.per_sample for run in runs)]
    columns = [get_sample_values(reference, run, metric) for key in paired_keys for run in runs_by_key[key]]
    resampled_columns: Iterator[np.ndarray] = iter(())
    if columns:
        means = resampled_means(np.column_stack(columns), reference.draws_per_source * metric.group)
        resampled_columns = iter(metric.convert(means).T)
    cells = {}
    for key, runs in runs_by_key.items():
        seed_scores = [compute_score(reference, run, metric) for run in runs]
        resampled = None
        if key in paired_keys:
            resampled = np.mean([next(resampled_columns) for _ in runs], axis=0) + draw_seed_errors(seed_scores)
        cells[key] = _Cell(seed_scores, resampled)
    return cells


def _with_interval(name: str, value: float, resampled: np.ndarray | None) -> dict[str, float]:
    ends = () if resampled is None else estimate(value, resampled)[1:]
    return {name: value} | dict(zip((f"{name}_low", f"{name}_high"), ends, strict=False))


def _compute_gain(metric: Metric, score: Any, baseline: Any) -> Any:
    """Return the gain in per cent, positive where `score` is better. For decibels, that of the ratio behind them."""
    if metric.in_decibels:
        return 100 * metric.sign * (10 ** ((score - baseline) / 10) - 1)
    magnitude = np.where(baseline == 0, np.nan, np.abs(baseline))
    return 100 * metric.sign * (score - baseline) / magnitude


def _get_metric_columns(metric: Metric, cell: _Cell, runs: list[Point]) -> dict[str, float]:
    columns = _with_interval(metric.name, cell.score, cell.resampled)
    has_stored_interval = len(runs) == 1 and metric.name in runs[0].intervals and not np.isnan(cell.score)
    if cell.resampled is None and has_stored_interval:
        columns[f"{metric.name}_low"], columns[f"{metric.name}_high"] = runs[0].intervals[metric.name]
    return columns


def _get_difference_columns(cell: _Cell, baseline: _Cell) -> dict[str, float]:
    if cell.resampled is None or baseline.resampled is None:
        return {}
    return _with_interval("difference", cell.score - baseline.score, cell.resampled - baseline.resampled)


def _get_gain_columns(metric: Metric, cell: _Cell, baseline: _Cell) -> dict[str, float]:
    gain = float(_compute_gain(metric, cell.score, baseline.score))
    is_paired = cell.resampled is not None and baseline.resampled is not None and not np.isnan(gain)
    resampled = _compute_gain(metric, cell.resampled, baseline.resampled) if is_paired else None
    return _with_interval(f"{metric.name}_gain", gain, resampled)


def _build_rows(reference: Record, all_series: list[Series], baseline: Series, view: View) -> list[dict[str, Any]]:
    ranking_metric = reference.ranking_metric
    metrics = dict.fromkeys((ranking_metric, *view.chosen(reference.setting)))
    cells = {metric: _compute_cells(reference, all_series, metric) for metric in metrics}
    rows = []
    for series in all_series:
        for point, runs in sorted(series.runs.items()):
            row: dict[str, Any] = {
                reference.point_name: point,
                "codec": series.label,
                "status": series.record.status,
                "seeds": len(runs),
            }
            has_baseline = series is not baseline and point in baseline.runs
            if has_baseline:
                row["against"] = baseline.label
            for metric in metrics:
                cell = cells[metric][series.label, point]
                row |= _get_metric_columns(metric, cell, runs)
                if metric == ranking_metric and len(runs) > 1:
                    row["spread"] = float(np.std(cell.seed_scores, ddof=1))
                if has_baseline and metric == ranking_metric:
                    row |= _get_difference_columns(cell, cells[metric][baseline.label, point])
                if has_baseline and view.gain:
                    row |= _get_gain_columns(metric, cell, cells[metric][baseline.label, point])
            sent_bits = [run.mean_bits for run in runs if "mean_bits" in run.scores]
            if sent_bits:
                row["mean_bits"] = float(np.mean(sent_bits))
            if view.cost:
                row |= runs[0].costs
            rows.append(row)
    return rows


def _get_shipped_series(reference: Record, user_series: list[Series]) -> list[Series]:
    """Return the shipped rows at the points of `user_series`, without the runs that those repeat."""
    points = {point for series in user_series for point in series.runs}
    paths = record_paths(reference.env)
    shipped_series = []
    for name, record in board_records(reference.env).items():
        same_codec = [series for series in user_series if series.record.codec == name]
        runs = {}
        for run in record.points:
            point = run[record.point_name]
            user_runs = [user_run for series in same_codec for user_run in series.runs.get(point, [])]
            if point in points and not any(is_duplicate(reference, run, user_run) for user_run in user_runs):
                runs[point] = [run]
        if runs:
            shipped_series.append(Series(f"{name} (shipped)" if same_codec else name, record, paths[name], runs))
    return shipped_series


def _find_series(all_series: list[Series], name: str | None) -> Series | None:
    """Return the row with this label, or else the first row of this codec."""
    by_label = [series for series in all_series if series.label == name]
    by_codec = [series for series in all_series if series.record.codec == name]
    return next(iter(by_label + by_codec), None)


def _format_title(records: list[Record], has_seeds: bool) -> str:
    reference = records[0]
    source = f" of {reference.data['file']}" if reference.data else ""
    if reference.samples_fingerprint:
        source += f" #{reference.samples_fingerprint[:6]}"
    notes = [f"{reference.samples:,} {reference.split} samples{source}"]
    channel_model_version = reference.setting.fields.get("channel_model_version")
    if channel_model_version and reference.data is None:
        notes.append(f"TR 38.901 V{channel_model_version}")
    if not all(record.official for record in records):
        notes.append("unofficial")
    if has_seeds:
        notes.append("intervals cover the seeds of rows that have several")
    unchecked = sorted({record.codec for record in records if record.standing == "unchecked"})
    if unchecked:
        notes.append(f"unchecked: {', '.join(unchecked)}")
    return f"{reference.env_label} ({', '.join(notes)})"


def _collect_series(records: dict[Path, Record], view: View) -> list[Series]:
    """Return the rows of one set of samples: the user's, and then any shipped ones."""
    reference = next(iter(records.values()))
    if reference.data and not reference.samples_fingerprint and len(records) > 1:
        say(f"Records from before 0.3 know {reference.data['file']} only by its name. Be sure that it is one file.")
    user_series = group_records(records, view.declared_seeds)
    if not view.shipped:
        return user_series
    if not _is_standard(reference):
        say(f"No shipped rows were scored on these samples of {reference.env}, so none are shown.")
        return user_series
    return user_series + _get_shipped_series(reference, user_series)


def _build_board(records: list[Record], all_series: list[Series], view: View) -> Board:
    reference = records[0]
    baseline = _find_series(all_series, view.against) or all_series[0]
    rows = _build_rows(reference, all_series, baseline, view)
    has_seeds = any(row["seeds"] > 1 for row in rows)
    if view.shipped and reference.official and _is_standard(reference):
        points = {row[reference.point_name] for row in rows}
        rows += [row for row in quoted_rows(reference.env) if row[reference.point_name] in points]
    return Board(_format_title(records, has_seeds), reference.setting, frame_of(rows))


def _files(given: Path) -> list[Path]:
    if not given.exists() and (env_id := newest_ids().get(str(given), str(given))) in standard_files():
        return list(record_paths(env_id).values())
    return sorted(given.glob("*.json")) if given.is_dir() else [given] * given.exists()


def compare(paths: Iterable[Path], view: View) -> list[Board]:
    """A board for each set of samples. A folder stands for its records, and a board's name for the shipped ones."""
    sets: dict[str, dict[Path, Record]] = {}
    for given in paths:
        if not (files := _files(given)):
            raise CommbenchError(f"There is no record at {given}. `commbench evaluate --out FILE` writes one.")
        for path in files:
            record = Record.load(path)
            if record.was_edited():
                raise CommbenchError(f"{path} was edited after it was scored. Score it again.")
            if not record.points[0].per_sample:
                say(f"{path} has no per-sample values, so no paired differences. Save it with --out, not --json.")
            sets.setdefault(record.sample_set, {})[path] = record
    series_by_set = {key: _collect_series(records, view) for key, records in sets.items()}
    all_series = [series for set_series in series_by_set.values() for series in set_series]
    if view.against is not None and _find_series(all_series, view.against) is None:
        raise unknown("row", view.against, {series.label for series in all_series})
    codec_names = {record.codec for records in sets.values() for record in records.values()}
    for name in set(view.declared_seeds) - codec_names:
        raise unknown("codec", name, codec_names)
    known = {metric.name for records in sets.values() for record in records.values() for metric in record.metrics}
    for name in set(view.metrics) - known:
        raise unknown("metric", name, known)
    return [_build_board(list(records.values()), series_by_set[key], view) for key, records in sets.items()]
