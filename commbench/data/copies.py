"""Tells copies of training samples from independent samples that happen to resemble them.

Channels with few parameters, such as line-of-sight users, lie so close together that some sketches match by chance.
The rate of such matches is estimated from the pairs within the training set and within the examined set.
"""

import math
from typing import Any

import numpy as np

from commbench.data.sketches import WIDTH, known_among, unpack_unique_sketches

# Multiples of the matching radius. Chance is estimated at the first one that holds enough pairs.
_DENSITY_RADIUS_RATIOS = np.array([1, 3, 10, 30])
_MIN_PAIR_COUNT = 20
# Rounding to float16 makes sketches equal within about this share of the matching radius.
_EXACT_RADIUS_RATIO = 1 / 30
# Unrelated sketches are a few units apart, so a larger radius says nothing of the density near one of them.
_MAX_DENSITY_RADIUS = 1.0
# The expected count is itself an estimate, and matches cluster, so they vary more than a Poisson count does.
_CHANCE_MARGIN = 2
_SIGNIFICANCE = 1e-4


def _build_tree(rows: np.ndarray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(rows)


def _estimate_chance_pairs(rows: np.ndarray, radius: float) -> float:
    """Estimate how many pairs of a set are within `radius` of each other by chance.

    A count at a larger radius is scaled down as if the samples had one parameter. With more, matches are rarer.
    """
    tree = _build_tree(rows)
    for ratio in _DENSITY_RADIUS_RATIOS:
        pair_count = (tree.count_neighbors(tree, ratio * radius) - len(rows)) / 2
        if pair_count >= _MIN_PAIR_COUNT:
            break
    return float(pair_count / ratio)


def _estimate_chance_matches(row_sets: list[np.ndarray], set_sizes: list[int], radius: float) -> float:
    """Estimate how many pairs of a training and an examined sketch are within `radius` by chance.

    Args:
        row_sets: The training and the examined sketches, or a subset of each.
        set_sizes: The sizes of the two whole sets.
        radius: The matching radius.
    """
    close_counts = np.array([_estimate_chance_pairs(rows, radius) for rows in row_sets])
    pair_counts = np.array([max(1, math.comb(size, 2)) for size in set_sizes])
    # The geometric mean bounds the rate between two distributions. The pooled rate serves where one set is tiny.
    geometric_mean = np.sqrt(np.prod(close_counts / pair_counts))
    pooled_rate = close_counts.sum() / pair_counts.sum()
    return float(max(geometric_mean, pooled_rate) * math.prod(set_sizes))


def _exceeds_chance(row_sets: list[np.ndarray], radius: float, expected_count: float) -> bool:
    from scipy.stats import poisson

    training_tree, examined_tree = map(_build_tree, row_sets)
    match_count = training_tree.count_neighbors(examined_tree, radius)
    return bool(poisson.sf(match_count - 1, _CHANCE_MARGIN * expected_count) < _SIGNIFICANCE)


def find_copies(sketches: np.ndarray, stored: bytes, tolerance: float) -> np.ndarray:
    """Find the samples that are copies of training samples.

    All matches count if there are more than chance explains. Failing that, the exact matches and the isolated ones,
    which have no third sample nearby, are each tested in the same way. A match that is both always counts.

    Args:
        sketches: Of the samples to examine, [sample, part, WIDTH].
        stored: The packed sketches of the training samples.
        tolerance: The root-mean-square distance within which two sketches match.

    Returns:
        bool [sample, part].
    """
    is_match = known_among(sketches, stored, tolerance)
    radius = tolerance * WIDTH**0.5
    isolation_radius = _DENSITY_RADIUS_RATIOS[-1] * radius
    if not is_match.any() or isolation_radius > _MAX_DENSITY_RADIUS:
        return is_match

    training_rows = unpack_unique_sketches(stored)
    examined_rows = np.unique(sketches.reshape(-1, WIDTH).astype(np.float32), axis=0)
    row_sets = [training_rows, examined_rows]
    set_sizes = [len(rows) for rows in row_sets]
    expected_count = _estimate_chance_matches(row_sets, set_sizes, radius)
    if _exceeds_chance(row_sets, radius, expected_count):
        return is_match

    pooled_tree = _build_tree(np.concatenate(row_sets))

    def find_isolated(rows: np.ndarray) -> np.ndarray:
        third_distances, _ = pooled_tree.query(rows, k=[3], distance_upper_bound=isolation_radius)
        return np.isinf(third_distances[:, 0])

    matched_rows = sketches[is_match].astype(np.float32)
    is_exact = _build_tree(training_rows).query(matched_rows)[0] == 0
    is_isolated = find_isolated(matched_rows)
    is_matched_copy = is_exact & is_isolated
    if _exceeds_chance(row_sets, 0, expected_count * _EXACT_RADIUS_RATIO):
        is_matched_copy |= is_exact
    isolated_sets = [rows[find_isolated(rows)] for rows in row_sets]
    # One pair is added, because a crowded set has too few isolated samples for an estimate of 0 to be reliable.
    expected_isolated_count = _estimate_chance_matches(isolated_sets, set_sizes, radius) + 1
    if _exceeds_chance(isolated_sets, radius, expected_isolated_count):
        is_matched_copy |= is_isolated
    is_copy = np.zeros_like(is_match)
    is_copy[is_match] = is_matched_copy
    return is_copy
