"""Groups records into the rows of a comparison, and labels each row by what sets it apart."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from commbench.core.console import say
from commbench.core.metrics import Metric
from commbench.core.parsing import digest
from commbench.core.provenance import Training
from commbench.harness.records import Point, Record

_TRAINING_FIELDS = ("data_fingerprint", "settings", "source_hash", "options_hash")


@dataclass
class Series:
    """One row of a comparison: a model at each operating point, with a run for each of its training seeds."""

    label: str
    record: Record
    """The first record that was added."""
    path: Path
    runs: dict[float, list[Point]] = field(default_factory=dict)


def get_sample_values(reference: Record, run: Point, metric: Metric) -> np.ndarray:
    """Return a run's per-sample values on the samples of `reference`, in whole groups."""
    sample_count = reference.samples - reference.samples % metric.group
    return run.per_sample[metric.quantity][:sample_count]


def compute_score(reference: Record, run: Point, metric: Metric) -> float:
    """Return a run's score on the samples of `reference`, or NaN if it has none."""
    if metric.quantity in run.per_sample:
        mean = np.nanmean(get_sample_values(reference, run, metric), dtype=float)
        return float(metric.convert(mean))
    ranking_values = run.per_sample.get(reference.ranking_metric.quantity)
    if ranking_values is not None and len(ranking_values) != reference.samples:
        return np.nan
    return float(run.scores.get(metric.name, np.nan))


def is_duplicate(reference: Record, first: Point, second: Point) -> bool:
    """Return whether two runs scored the same codec. Without content hashes, equal scores stand for equal code."""
    if first.content_hash and second.content_hash and first.content_hash != second.content_hash:
        return False
    if (first.weights_fingerprint, first.options) != (second.weights_fingerprint, second.options):
        return False
    metric = reference.ranking_metric
    difference = compute_score(reference, first, metric) - compute_score(reference, second, metric)
    return abs(difference) <= metric.tolerance


def _is_same_training_except_seed(first: Training, second: Training) -> bool:
    """Return whether two runs, and the runs that they were fine-tuned from, had the same code, data and settings."""
    if first == second:
        return True
    if first.environment is None or second.environment is None:  # Weights of format 1 do not store their settings.
        return False
    if first.environment.fingerprint != second.environment.fingerprint:
        return False
    if any(getattr(first, name) != getattr(second, name) for name in _TRAINING_FIELDS):
        return False
    if not (first.finished and second.finished) and first.steps != second.steps:
        return False
    if first.started_from and second.started_from:
        return _is_same_training_except_seed(first.started_from, second.started_from)
    return (first.started_from, first.initial_weights_hash) == (second.started_from, second.initial_weights_hash)


def _has_same_code(first: Point, second: Point) -> bool:
    if first.content_hash and second.content_hash:
        first_hashes = (first.content_hash.source, first.content_hash.options)
        second_hashes = (second.content_hash.source, second.content_hash.options)
        return first.content_hash.source is not None and first_hashes == second_hashes
    if first.content_hash or second.content_hash:
        return False
    # Records of schema version 2 have no hash. Equal weights with different scores reveal different code.
    return first.parameters == second.parameters and first.weights_fingerprint != second.weights_fingerprint


def _is_other_seed(first: Point, second: Point) -> bool:
    """Return whether two runs are known to differ in their training seeds alone."""
    if first.training is None or second.training is None:
        return False
    first_seeds = [stage.seed for stage in first.training.stages]
    second_seeds = [stage.seed for stage in second.training.stages]
    if first_seeds == second_seeds:
        return False
    return _has_same_code(first, second) and _is_same_training_except_seed(first.training, second.training)


def _get_configuration(record: Record) -> tuple[Any, ...]:
    return record.codec, record.points[0].options, record.traits


def _try_add_record(series: Series, record: Record, is_declared_seed: bool) -> bool:
    """Add a record if it shares a point with the series, and is a seed or a repeat there. Return whether it did."""
    if _get_configuration(series.record) != _get_configuration(record):
        return False
    if not any(run[record.point_name] in series.runs for run in record.points):
        return False
    new_runs = {}
    for run in record.points:
        point = run[record.point_name]
        existing_runs = series.runs.get(point, [])
        if any(is_duplicate(record, run, existing) for existing in existing_runs):
            continue
        if not is_declared_seed and not all(_is_other_seed(run, existing) for existing in existing_runs):
            return False
        new_runs[point] = run
    for point, run in new_runs.items():
        series.runs.setdefault(point, []).append(run)
    return True


def _get_weights_key(run: Point) -> Any:
    return run.content_hash.weights if run.content_hash else run.weights_fingerprint


def _get_training_key(run: Point) -> Any:
    training = run.training
    return training and [training.env_label, training.data_fingerprint, training.settings]


def _get_training_key_without_budget(run: Point) -> Any:
    training = run.training
    if training is None:
        return None
    settings = {name: value for name, value in (training.settings or {}).items() if name not in ("steps", "seconds")}
    return [training.env_label, training.data_fingerprint, settings]


def _join_points(all_series: list[Series], get_key: Callable[[Point], Any]) -> list[Series]:
    """Join series of the same code and key into one curve, unless two share a point, which makes that ambiguous."""
    groups = defaultdict(list)
    for series in all_series:
        run = series.record.points[0]
        code = run.content_hash and [run.content_hash.source, run.content_hash.options]
        groups[digest([_get_configuration(series.record), code, get_key(run)])].append(series)
    joined_paths = set()
    for first, *others in groups.values():
        points = [point for series in (first, *others) for point in series.runs]
        if len(points) == len(set(points)):
            for other in others:
                first.runs |= other.runs
                joined_paths.add(other.path)
    return [series for series in all_series if series.path not in joined_paths]


def _describe_options(series: Series) -> dict[str, Any]:
    return series.record.points[0].options | series.record.traits


def _describe_training(series: Series) -> dict[str, Any]:
    """Return the training settings that all runs of a series share."""
    descriptions = []
    for runs in series.runs.values():
        for run in runs:
            training = run.training
            descriptions.append((training.settings or {}) | {"trained_on": training.env_label} if training else {})
    first, *others = descriptions
    return {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}


def _format_differences(descriptions: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Return, for each description, "name=value" for each of its entries that not all the others share."""
    differences = []
    for description in descriptions:
        differences.append(
            [
                f"{name}={value}"
                for name, value in description.items()
                if value is not None and any(other.get(name) != value for other in descriptions)
            ]
        )
    return differences


def _format_file_names(group: Sequence[Series]) -> list[list[str]]:
    codec = group[0].record.codec
    say(f"The records of {codec} are not known to be seeds of one model. If they are, add --as-seeds {codec}.")
    names = [series.path.name.removesuffix(".json") for series in group]
    if len(set(names)) < len(names):
        names = [series.path.as_posix() for series in group]
    return [[name] for name in names]


_QUALIFIERS: tuple[Callable[[Sequence[Series]], list[list[str]]], ...] = (
    lambda group: _format_differences([_describe_options(series) for series in group]),
    lambda group: _format_differences([_describe_training(series) for series in group]),
    _format_file_names,
)


def _assign_labels(all_series: Sequence[Series]) -> None:
    """Tell rows of one codec apart by their options, then by their training settings, and then by their files."""
    qualifiers: dict[Path, list[str]] = defaultdict(list)
    for format_qualifiers in _QUALIFIERS:
        groups = defaultdict(list)
        for series in all_series:
            groups[series.label].append(series)
        for group in groups.values():
            if len(group) == 1:
                continue
            for series, new_qualifiers in zip(group, format_qualifiers(group), strict=True):
                qualifiers[series.path] += new_qualifiers
                if qualifiers[series.path]:
                    series.label = f"{series.record.codec} ({', '.join(qualifiers[series.path])})"


def group_records(records: Mapping[Path, Record], declared_seeds: Collection[str]) -> list[Series]:
    """Group records of the same samples into rows with distinct labels.

    Args:
        records: Each record by its file.
        declared_seeds: Codecs whose records the user has declared to be seeds of one model, if their options agree.
    """
    all_series: list[Series] = []
    for path, record in records.items():
        is_declared_seed = record.codec in declared_seeds
        if not any(_try_add_record(series, record, is_declared_seed) for series in all_series):
            runs = {run[record.point_name]: [run] for run in record.points}
            all_series.append(Series(record.codec, record, path, runs))
    for get_key in (_get_weights_key, _get_training_key, _get_training_key_without_budget):
        all_series = _join_points(all_series, get_key)
    _assign_labels(all_series)
    return all_series
