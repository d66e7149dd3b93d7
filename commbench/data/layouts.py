"""Which axis of a user's array is which, and in which order its ports are."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from commbench.core.errors import CommbenchError, unknown
from commbench.data.stored_arrays import StoredArray

AXES = ("batch", "rx", "tx", "subcarrier")
SAMPLE_AXES = ("batch", "user", "time")
"""Each place along these is a sample. The first is the slowest, so a user's samples stay together."""
_INFERRED_AXES = (*AXES, "symbol", "complex")
_ALL_AXES = (*SAMPLE_AXES, *_INFERRED_AXES[1:])
_NAMED_AXES = (*SAMPLE_AXES, "rx", "layer", *_INFERRED_AXES[2:])
"""`layer` is never inferred from a size, which cannot distinguish it from `rx`."""
_ALIASES = {
    "sample": "batch",
    "n": "batch",
    "ue": "user",
    "slot": "time",
    "snapshot": "time",
    "sc": "subcarrier",
    "subband": "subcarrier",
    "ri": "complex",
}
_PORT_AXES = ("polarisation", "column", "row")
DEFAULT_PORTS = ",".join(_PORT_AXES)
_PORT_ALIASES = {"polarization": "polarisation", "pol": "polarisation", "col": "column"}
# Ours, Sionna's, and the MATLAB 5G Toolbox's with samples last.
# Each is taken at its word, unless the samples could as well be at the other end.
_CONVENTIONS = (
    AXES,
    ("batch", "1", "rx", "1", "tx", "symbol", "subcarrier"),
    ("batch", "user", "rx", "1", "tx", "symbol", "subcarrier"),
    ("subcarrier", "symbol", "rx", "tx", "batch"),
)
Fits = Callable[[tuple[int, int, int]], bool]


def axis_names(text: str, what: str, known: Sequence[str], aliases: dict[str, str]) -> tuple[str, ...]:
    words = (word.removesuffix("s") for word in text.lower().strip("[]() ").replace(",", " ").split())
    names = tuple(aliases.get(word, word) for word in words)
    for name in names:
        if name not in known:
            raise unknown(f"name in {what}:", name, known)
        if name != "1" and names.count(name) > 1:
            raise CommbenchError(f"{what} names '{name}' twice.")
    return names


def parse_axes(axes: str) -> tuple[str, ...]:
    """Parse the value of --axes."""
    names = axis_names(axes, "--axes", (*_NAMED_AXES, "1"), _ALIASES)
    if "rx" in names and "layer" in names:
        raise CommbenchError(f"--axes {axes} names both rx and layer. Channels have rx, and eigenvectors have layer.")
    return names


def select_cell_axes(array: StoredArray, axes: str | None) -> StoredArray:
    """Return the array with its cell axes unflattened if `axes` has a name for each, and otherwise unchanged."""
    if axes and array.unflattened and len(parse_axes(axes)) == len(array.unflattened.shape):
        return array.unflattened
    return array


def sample_shape(names: Sequence[str], shape: Sequence[int]) -> tuple[int, int, int]:
    sizes = dict(zip(names, shape, strict=True))
    return sizes.get("rx", sizes.get("layer", 1)), sizes.get("tx", 1), sizes.get("subcarrier", 1)


def _reads_as(names: Sequence[str], shape: Sequence[int], is_complex: bool, fits: Fits) -> bool:
    fixed = {"1": 1, "complex": 2}
    return (
        len(names) == len(shape)
        and is_complex != ("complex" in names)
        and all(size == fixed.get(name, size) for name, size in zip(names, shape, strict=True))
        and fits(sample_shape(names, shape))
    )


def _readings(shape: Sequence[int], is_complex: bool, fits: Fits) -> list[tuple[str, ...]]:
    """Every way to name the axes that are longer than 1."""
    long = [index for index, size in enumerate(shape) if size != 1]
    found = []
    for chosen in itertools.permutations(_INFERRED_AXES, len(long)):
        names = tuple(dict(zip(long, chosen, strict=True)).get(index, "1") for index in range(len(shape)))
        if _reads_as(names, shape, is_complex, fits):
            found.append(names)
    return found


def _sample_end(names: Sequence[str]) -> int:
    """1 if the samples are first, -1 if they are last, and otherwise 0."""
    named = [name for name in names if name not in ("1", "complex")]
    return (named[:1] == ["batch"]) - (named[-1:] == ["batch"])


def _inferred(shape: tuple[int, ...], is_complex: bool, fits: Fits, stacked: bool) -> list[tuple[str, ...]]:
    found = _readings(shape, is_complex, fits)
    conventions = [names if is_complex else (*names, "complex") for names in _CONVENTIONS]
    if stacked:
        found = [names for names in found if names[0] in ("batch", "1")]
        conventions = [("batch", *(name for name in names if name != "batch")) for names in conventions]
    for names in conventions:
        if _reads_as(names, shape, is_complex, fits):
            rivals = [other for other in found if _sample_end(other) == -_sample_end(names)]
            return [names, *(other for other in rivals if "symbol" in names or "symbol" not in other)]
    # An axis is a symbol only where nothing else fits. But one slot from the 5G Toolbox looks like a batch.
    if plain := [names for names in found if "symbol" not in names or names == ("subcarrier", "symbol", "rx", "tx")]:
        return plain
    # And what would be averaged as symbols may as well be a second axis of samples.
    several = [tuple({"symbol": "time"}.get(name, name) for name in names) for names in found if "batch" in names]
    return [*several[:1], *found]


def name_axes(array: StoredArray, axes: str | None, fits: Fits, wanted: str, hint: str = "") -> tuple[str, ...]:
    """The name of each axis. `fits` tells whether an (rx, tx, subcarriers) is what is `wanted`.

    `hint` is appended to the error that lists several readings.
    """
    shape, dtype = array.shape, array.dtype
    if axes is None:
        readings = _inferred(shape, dtype.kind == "c", fits, array.stacked)
    else:
        names = parse_axes(axes)
        if array.stacked and len(names) < len(shape) and "batch" not in names:
            names = ("batch", *names)
        readings = [names] if _reads_as(names, shape, dtype.kind == "c", fits) else []
    if len(readings) > 1:
        choices = " or ".join(f"--axes {','.join(names)}" for names in readings[:4])
        if any("symbol" in names for names in readings):
            choices += f". A symbol axis is averaged. This environment has {wanted}, which --set changes"
        raise CommbenchError(f"its layout is ambiguous. For the shape {shape}, say {choices}. {hint}".rstrip())
    if not readings:
        parts = (
            ""
            if dtype.kind == "c"
            else " A real array needs an axis of 2, named complex, or --variable REAL,IMAGINARY."
        )
        if array.unflattened:
            parts += f" With a name in --axes for each axis of its cell arrays, its shape is {array.unflattened.shape}."
        raise CommbenchError(
            f"an array of {dtype} with shape {shape} does not read{f' by --axes {axes}' if axes else ''} as {wanted}."
            f"{parts} Name its axes with --axes, from {', '.join(_NAMED_AXES)}, or change the environment with --set."
        )
    return readings[0]


def arrange(block: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """complex128 [batch, rx or layer, tx, subcarrier], averaged over symbols. No scale overflows in that precision."""
    kept = ["rx" if name == "layer" else name for name in names if name != "1"]
    block = block.squeeze(tuple(index for index, name in enumerate(names) if name == "1"))
    kept += [name for name in _ALL_AXES if name not in kept]
    block = block.reshape(block.shape + (1,) * (len(_ALL_AXES) - block.ndim))
    block = block.transpose([kept.index(name) for name in _ALL_AXES])
    block = block.reshape(-1, *block.shape[len(SAMPLE_AXES) :])
    block = block.mean(-2, dtype=np.result_type(block, np.float64)) if "symbol" in names else block[..., 0, :]
    return np.ascontiguousarray(block, np.float64 if "complex" in names else np.complex128).view(np.complex128)[..., 0]


def parse_ports(ports: str, sizes: tuple[int, int, int]) -> tuple[str, ...]:
    """Parse the value of --ports, and append the axes of size 1 that it omits."""
    names = axis_names(ports, "--ports", _PORT_AXES, _PORT_ALIASES)
    size = dict(zip(_PORT_AXES, sizes, strict=True))
    if missing := [name for name in _PORT_AXES if name not in names and size[name] > 1]:
        raise CommbenchError(f"--ports leaves out '{missing[0]}'. Ours is {DEFAULT_PORTS}, slowest first.")
    return names + tuple(name for name in _PORT_AXES if name not in names)


def port_order(ports: str | None, sizes: tuple[int, int, int]) -> np.ndarray | slice:
    """For each of our ports, its place in a file whose port index runs over `ports`, slowest first."""
    if ports is None:
        return slice(None)
    names = parse_ports(ports, sizes)
    size = dict(zip(_PORT_AXES, sizes, strict=True))
    places = np.arange(np.prod(sizes)).reshape([size[name] for name in names])
    return places.transpose([names.index(name) for name in _PORT_AXES]).flatten()


def is_default_port_order(ports: str, sizes: tuple[int, int, int]) -> bool:
    """Return whether `ports` leaves every port of an array with these sizes at its index."""
    indices = np.arange(np.prod(sizes))
    return np.array_equal(indices[port_order(ports, sizes)], indices)
