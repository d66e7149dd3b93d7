"""Two WiFi receivers' spectrograms with activity labels, ready-made or from raw CSI amplitudes."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from commbench.core.devices import seeded_generator
from commbench.core.errors import CommbenchError
from commbench.core.parsing import digest
from commbench.core.task import DataFile
from commbench.data.array_files import open_variables
from commbench.data.scratch import ScratchRows
from commbench.data.stored_arrays import StoredArray, Variables
from commbench.tasks.fusion.modalities import LABEL_NAMES, Modalities, axis_words, blocks, choose_modalities
from commbench.tasks.fusion.schema import WiFiEnvironment

SIDE = 224
SHAPES: dict[str, tuple[int, ...]] = dict.fromkeys(("receiver_1", "receiver_2"), (1, SIDE, SIDE))
_MOST_STREAMS, _MOST_WINDOW, _LEAST_OF_AN_ACTIVITY = 4_096, 16_384, 5


def window_packets(settings: WiFiEnvironment) -> int:
    return round(settings.window_s * settings.packet_rate_hz)


def spectrogram(amplitudes: Tensor, settings: WiFiEnvironment) -> Tensor:
    """One capture's amplitudes [packet, stream] -> [frequency, time] in 0..1, 224 × 224.

    The static paths go with each stream's mean. The strongest principal components of what is left
    each get a short-time Fourier transform, and their powers are added. 1 is the capture's peak.
    """
    moving = amplitudes.double() - amplitudes.double().mean(0)
    components = moving @ torch.linalg.eigh(moving.T @ moving).eigenvectors[:, -settings.components :]
    length, rate = window_packets(settings), settings.packet_rate_hz
    # Taking the transform at just the wanted times and frequencies spares a resizing.
    starts = torch.linspace(0, len(moving) - length, SIDE).round().long()
    frequencies = torch.linspace(0, min(settings.max_frequency_hz, rate / 2), SIDE, dtype=torch.float64)
    phases = -2 * math.pi * torch.outer(torch.arange(length) / rate, frequencies)
    waves = torch.polar(torch.hann_window(length, dtype=torch.float64)[:, None].expand_as(phases), phases)
    frames = components.unfold(0, length, 1)[starts]
    power = ((frames @ waves.real).square() + (frames @ waves.imag).square()).sum(1).T
    level_db = 10 * (power / power.max().clamp_min(1e-300)).log10()
    return (1 + level_db / settings.dynamic_range_db).clamp_min(0).float()


def _cut(path: Path, arrays: list[StoredArray], offsets: np.ndarray) -> Iterator[list[np.ndarray]]:
    packets = {array.shape[0] for array in arrays}
    if len(offsets) < 2 or offsets[0] != 0 or {offsets[-1]} != packets or (np.diff(offsets) <= 0).any():
        raise CommbenchError(f"{path}: offsets must rise from 0 to each array's number of packets, {max(packets):,}.")
    for start, stop in pairwise(offsets):
        parts = [array.block(0, start, stop) for array in arrays]
        yield parts if len(parts) == 2 else [parts[0][:, 0], parts[0][:, 1]]


def _from_captures(path: Path, captures: Iterable[list[np.ndarray]], settings: WiFiEnvironment) -> Iterator[Tensor]:
    length = window_packets(settings)
    for index, receivers in enumerate(captures):
        images = []
        for values in receivers:
            if not 4 <= length <= min(len(values), _MOST_WINDOW):
                raise CommbenchError(
                    f"A window of window_s = {settings.window_s:g} at packet_rate_hz = {settings.packet_rate_hz:g} is "
                    f"{length:,} packets. It must be from 4 to {_MOST_WINDOW:,}, and fit the shortest capture of "
                    f"{path}. Capture {index} has {len(values):,}. Give your own with --set."
                )
            if values[0].size > _MOST_STREAMS:
                raise CommbenchError(f"{path} is past the limit of {_MOST_STREAMS:,} values a packet.")
            values = (abs(values) if values.dtype.kind == "c" else values).astype(float)
            if not np.isfinite(values).all():
                raise CommbenchError(f"{path}: capture {index} holds NaN or infinity.")
            images.append(spectrogram(torch.from_numpy(values).reshape(len(values), -1), settings))
        yield torch.stack(images)


def _from_spectrograms(path: Path, samples: Iterable[list[np.ndarray]]) -> Iterator[Tensor]:
    """Each is resized and stretched to 0..1, so its unit does not matter."""
    for receivers in samples:
        images = []
        for block in map(np.squeeze, receivers):
            if block.ndim != 2 or block.dtype.kind == "c":
                raise CommbenchError(f"{path}: spectrograms are real [sample, frequency, time].")
            if not (values := torch.from_numpy(block.astype(float))[None, None]).isfinite().all():
                raise CommbenchError(f"{path}: a spectrogram holds NaN or infinity.")
            values = torch.nn.functional.interpolate(values, (SIDE, SIDE), mode="bilinear", antialias=True)[0, 0]
            images.append((values - values.min()) / (values.max() - values.min()).clamp_min(1e-300))
        yield torch.stack(images).float()


def _are_captures(path: Path, array: StoredArray, axes: str | None) -> bool:
    """Captures of one length have the shape of spectrograms. Only square, real ones are taken for those unasked."""
    words, size = axis_words(axes), [side for side in array.shape[1:] if side > 1]
    if words[:2] in (["sample", "packet"], ["sample", "frequency"]):
        return words[1] == "packet"
    if axes is None and (array.dtype.kind == "c" or len(size) != 2 or size[0] == size[1]):
        return array.dtype.kind == "c" or len(size) != 2
    raise CommbenchError(
        f"{path}: its layout is ambiguous. For the shape {array.shape}, say --axes sample,packet,stream for captures, "
        "or --axes sample,frequency,time for spectrograms."
    )


def _samples(arrays: list[StoredArray]) -> Iterator[list[np.ndarray]]:
    return map(list, zip(*((row for block in blocks(array) for row in block) for array in arrays), strict=True))


def _labels(path: Path, variables: Variables, count: int) -> np.ndarray:
    name = next((name for wanted in (*LABEL_NAMES, "y") for name in variables if name.lower() == wanted), None)
    if name is None or len(labels := variables[name]().whole().ravel()) != count:
        raise CommbenchError(f"{path} must hold `activity`, with one label for each of its {count:,} samples.")
    if labels.dtype.kind == "O":  # HDF5's strings.
        labels = np.concatenate([np.ravel(label) for label in labels])
    if labels.dtype.kind not in "biufSU" or len(labels) != count or (labels != labels).any():
        raise CommbenchError(f"{path}: each label in {name} must be a number or text, and none missing or NaN.")
    labels = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
    names, counts = np.unique(labels, return_counts=True)
    if counts.min() < _LEAST_OF_AN_ACTIVITY:
        rare = names[counts.argmin()]
        raise CommbenchError(f"{path}: activity {rare} has fewer than {_LEAST_OF_AN_ACTIVITY} samples to split.")
    return labels


class WiFiFile(Modalities):
    """Of each activity, a random 60% trains, 20% validates and 20% tests, as in the paper."""

    shapes = SHAPES

    def __init__(self, file: DataFile, settings: WiFiEnvironment) -> None:
        path = file.path
        with open_variables(path) as variables:
            named = choose_modalities(path, variables, file.variable)
            arrays, shape = list(named.values()), next(iter(named.values())).shape
            joined = len(arrays) == 1 and "offsets" in variables and len(shape) > 2 and shape[1] > 1
            if len(arrays) != 2 and not joined:
                raise CommbenchError(
                    f"{path} must hold an array for each of two receivers, or one [packet, antenna, subcarrier] "
                    "with offsets. See --variable."
                )
            if captures := "offsets" in variables:
                offsets = variables["offsets"]().whole().ravel().astype(np.int64)
                self._labels, samples = _labels(path, variables, len(offsets) - 1), _cut(path, arrays, offsets)
            elif shape[0] != arrays[1].shape[0]:
                raise CommbenchError(
                    f"{path}: the first axis counts the samples, but it differs between the receivers."
                )
            else:
                self._labels, samples = _labels(path, variables, shape[0]), _samples(arrays)
                captures = _are_captures(path, arrays[0], file.axes)
            self._images, form = ScratchRows(), "captures" if captures else "ready spectrograms"
            for images in _from_captures(path, samples, settings) if captures else _from_spectrograms(path, samples):
                self._images.append(images[None].numpy())
        self.layout = f"{len(self._labels):,} {form} in {', '.join(f'{n} {a.shape}' for n, a in named.items())}"
        order = torch.randperm(len(self._labels), generator=seeded_generator(settings.seed)).numpy()
        place = np.empty(len(order))
        for activity in np.unique(self._labels):
            rows = order[self._labels[order] == activity]
            place[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
        splits = np.digitize(place[order], [0.6, 0.8])
        self._rows = {split: order[splits == n] for n, split in enumerate(("train", "validation", "test"))}
        split_hash = digest(self._rows["train"].tolist())
        self.label = f"split {split_hash} of {path.name}"
        self.fingerprint = digest([self._images.fingerprint, split_hash])

    def size(self, split: str) -> int:
        return len(self._rows[split])

    def labels(self, split: str) -> np.ndarray:
        return self._labels[self._rows[split]]

    def _arrays(self, split: str, indices: np.ndarray) -> list[np.ndarray]:
        return [self._images[self._rows[split][indices]]]
