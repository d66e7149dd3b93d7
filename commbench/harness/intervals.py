"""95% bootstrap intervals over the test samples, and over training seeds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from commbench.core.environment import Environment
from commbench.core.errors import CommbenchError
from commbench.core.parsing import digest
from commbench.harness.records import Record

RESAMPLES = 1_000
_WEIGHTS_AT_ONCE = 1 << 18


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def resampled_means(columns: np.ndarray, group: int = 1) -> np.ndarray:
    """[sample, column] -> [resample, column]. Runs of `group` samples are drawn together.

    All columns meet the same resamples, which is what pairs a comparison. A column leaves out its NaNs.
    """
    columns = columns[~np.isnan(columns).all(1)].astype(float)
    starts = np.arange(0, len(columns), group)
    sums = np.add.reduceat(np.column_stack([np.nan_to_num(columns), ~np.isnan(columns)]), starts)
    random, count = np.random.default_rng(0), len(sums)
    step = max(1, _WEIGHTS_AT_ONCE // count)
    totals = []
    for done in range(0, RESAMPLES, step):
        picks = random.integers(count, size=(min(step, RESAMPLES - done), count))
        totals.append(np.stack([np.bincount(row, minlength=count) for row in picks]).astype(float) @ sums)
    values, counts = np.hsplit(np.concatenate(totals), 2)
    return values / np.where(counts, counts, np.nan)


def draw_seed_errors(seed_scores: Sequence[float]) -> np.ndarray:
    """Draw the error of a mean over training seeds, to add to its resamples over the test set.

    A bootstrap over a handful of seeds is far too narrow, so the draws follow Student's t distribution. The difference
    of two rows then has the Behrens-Fisher interval.

    Returns:
        [RESAMPLES], in the unit of the scores. All zeros for a single seed, whose variance is unknown.
    """
    seed_count = len(seed_scores)
    if seed_count == 1:
        return np.zeros(RESAMPLES)
    from scipy.stats import t

    standard_error = np.std(seed_scores, ddof=1) / np.sqrt(seed_count)
    # Evenly spaced quantiles keep the heavy tails exact. Their order is random, so that rows are independent.
    quantiles = t.ppf((np.arange(RESAMPLES) + 0.5) / RESAMPLES, seed_count - 1)
    generator = np.random.default_rng(int(digest(sorted(seed_scores)), 16))
    return standard_error * generator.permutation(quantiles)


def estimate(value: float | np.ndarray, resampled: np.ndarray) -> Estimate:
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return Estimate(float(value), float(low), float(high))


def estimates(
    environment: Environment, points: Sequence[Mapping[str, np.ndarray]], group: int
) -> list[dict[str, Estimate]]:
    """Every metric of each point's per-sample quantities, from one pass of resampling."""
    wanted = [(n, metric) for n, found in enumerate(points) for metric in map(environment.metric, found) if metric]
    results: list[dict[str, Estimate]] = [{} for _ in points]
    for size in sorted({metric.group for _, metric in wanted}):
        alike = [(n, metric) for n, metric in wanted if metric.group == size]
        columns = np.column_stack([points[n][metric.quantity] for n, metric in alike])
        for (n, metric), mean, resampled in zip(
            alike, np.nanmean(columns, 0), resampled_means(columns, group * size).T, strict=True
        ):
            results[n][metric.name] = estimate(metric.convert(mean), metric.convert(resampled))
    return results


def mean_difference(first: Record, second: Record, points: Sequence[float]) -> Estimate:
    """`first` minus `second` in the ranking metric, averaged over `points`, with their samples resampled together."""
    if not all(record.points[0].per_sample for record in (first, second)):
        raise CommbenchError("A paired difference needs per-sample values. Save records with --out, not --json.")
    metric, weights = first.ranking_metric, np.repeat([1, -1], len(points)) / len(points)
    columns = np.column_stack(
        [one.at(point).per_sample[metric.quantity] for one in (first, second) for point in points]
    )
    resampled = metric.convert(resampled_means(columns, first.draws_per_source))
    return estimate(metric.convert(columns.mean(0, dtype=float)) @ weights, resampled @ weights)


def paired_difference(first: Record, second: Record, point: float) -> Estimate:
    """`first` minus `second` in the ranking metric at one point, by a paired bootstrap."""
    if first.sample_set != second.sample_set:
        raise CommbenchError("A paired difference needs two records of the same samples of one environment.")
    return mean_difference(first, second, [point])
