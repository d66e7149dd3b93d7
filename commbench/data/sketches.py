"""A few numbers for each sample, by which a copy of it is known again at another scale, place or file name."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from commbench.core.provenance import WeightsNotes
from commbench.data.scratch import file_split

WIDTH = 12
# Root-mean-square distances. Channels with a strong direct path differ by little, but their copies are exact.
# An image's copy may have been rounded to 8 bits again, or resized.
CHANNEL_TOLERANCE, IMAGE_TOLERANCE = 2e-3, 2e-2
_MOST_COLUMNS, _MOST_VALUES, _LEAST_VALUES, _THUMBNAIL = 16, 4_096, 16, 8


@lru_cache(maxsize=16)
def _weights(*shape: int) -> Tensor:
    """Stored sketches depend on these, and NumPy promises that RandomState's stream never changes."""
    return torch.from_numpy(np.random.RandomState(len(shape)).standard_normal(shape)).float()


def _unit(values: Tensor) -> Tensor:
    flat = values.flatten(1)
    return (flat / torch.linalg.vector_norm(flat, dim=1, keepdim=True).clamp_min(1e-30)).view_as(values)


def channel_sketches(h: Tensor) -> np.ndarray:
    """Of the first antenna or layer of [batch, rx, tx, column]. No gain moves them, nor any column's phase."""
    part = _unit(h[:, 0, :, :: -(-h.shape[3] // _MOST_COLUMNS)].contiguous())
    beams = torch.view_as_complex(_weights(WIDTH, part.shape[1], 2))
    return ((beams @ part).abs() * _weights(WIDTH, part.shape[2])).sum(2).half().numpy()


def value_sketches(values: Tensor) -> np.ndarray:
    """Of real samples [batch, ...], whatever their scale and offset. A handful of values identifies nothing."""
    flat = values.flatten(1)
    flat = flat[:, :: -(-flat.shape[1] // _MOST_VALUES) | 1]
    varies = (flat.std(1, correction=0, keepdim=True) > 1e-4) & (flat.shape[1] >= _LEAST_VALUES)
    return (varies * _unit(flat - flat.mean(1, keepdim=True)) @ _weights(flat.shape[1], WIDTH)).half().numpy()


def image_sketches(images: Tensor) -> np.ndarray:
    """Of thumbnails, so that a resized copy is known too."""
    return value_sketches(torch.nn.functional.adaptive_avg_pool2d(images.float(), _THUMBNAIL))


def packed(parts: Iterable[np.ndarray]) -> bytes:
    return b"".join(part.astype("<f2").tobytes() for part in parts)


def unpack_unique_sketches(stored: bytes) -> np.ndarray:
    """Return the distinct sketches among those `packed`, as float32 [sketch, WIDTH]."""
    return np.unique(np.frombuffer(stored, "<f2").reshape(-1, WIDTH).astype(np.float32), axis=0)


def known_among(sketches: np.ndarray, stored: bytes, tolerance: float) -> np.ndarray:
    """For [sample, part, WIDTH]: whether each part is among those `packed`."""
    from scipy.spatial import KDTree

    tree = KDTree(unpack_unique_sketches(stored))
    distances, _ = tree.query(sketches.astype(np.float32), distance_upper_bound=tolerance * WIDTH**0.5)
    return np.isfinite(distances) & sketches.any(-1)


def has_lost_sketches(notes: WeightsNotes) -> bool:
    """Return whether weights were fine-tuned from a model of a user's samples, and lack the sketches of those.

    Release 0.3 dropped them on resuming, which left no sketches, or only those of the last run's own file.
    """
    training = notes.training
    if notes.has_missing_sketches or training is None or training.initial_weights_hash is not None:
        return notes.has_missing_sketches
    earlier_stages = [stage for stage in training.stages[:-1] if stage.is_on_user_data]
    if not notes.sketches:
        return bool(earlier_stages)
    if all(stage.data_fingerprint == training.data_fingerprint for stage in earlier_stages):
        return False
    sketch_count = len(notes.sketches) // (WIDTH * np.dtype("<f2").itemsize)
    training_count = len(file_split(max(2, sketch_count), "train", training.data))
    return training.is_on_user_data and training.data.startswith(f"{training_count:,} samples")
