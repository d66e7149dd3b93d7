"""The generated sources of the CSI tasks: channels, and their eigenvectors."""

import math
from abc import ABC, abstractmethod
from typing import Any, Protocol

import torch
from torch import Tensor

from commbench.core.devices import seeded_generator
from commbench.core.radio import Downlink
from commbench.core.splits import SPLITS
from commbench.core.tensor_files import Tensors
from commbench.data.streams import Streams
from commbench.nn.similarity import power
from commbench.tasks.csi.schema import RESOURCE_BLOCK, CSIEnvironment, EigenvectorEnvironment, GeneratedEnvironment

CHUNK_SIZE = 250
_PHASES_IN_CACHE = 1 << 17
# Of an eigenvalue to the largest. Below it, a float32 Gram matrix does not determine the eigenvector.
_RANK_TOLERANCE = 1e-7


class ChannelSource(Protocol):
    """Samples as complex64 [batch, rx or layer, tx, subcarrier or subband]."""

    def size(self, split: str) -> int: ...
    def take(self, split: str, indices: Tensor) -> Tensor: ...


def subcarrier_frequencies(count: int, spacing_hz: float) -> Tensor:
    """Sionna's grid, in Hz from the carrier."""
    return (torch.arange(count, dtype=torch.float64) - count // 2) * spacing_hz


def _phases(delays_s: Tensor, frequencies_hz: Tensor) -> Tensor:
    angles = (delays_s.double()[..., None] * frequencies_hz).frac_().float().mul_(-2 * math.pi)
    return torch.complex(angles.cos(), angles.sin())


def frequency_response(gains: Tensor, delays_s: Tensor, frequencies_hz: Tensor) -> Tensor:
    """Gains [batch, rx, tx, path] at delays [batch, path] -> [batch, rx, tx, frequency]."""
    if (delays_s == delays_s[0]).all():  # As in a fixed CDL. One matrix product then serves the batch.
        return (gains.flatten(1, 2) @ _phases(delays_s[0], frequencies_hz)).unflatten(1, gains.shape[1:3])
    h = gains.new_empty(*gains.shape[:3], len(frequencies_hz))
    step = max(1, _PHASES_IN_CACHE // (delays_s.shape[1] * len(frequencies_hz)))
    for own_gains, own_delays_s, own_h in zip(gains.split(step), delays_s.split(step), h.split(step), strict=True):
        torch.bmm(own_gains.flatten(1, 2), _phases(own_delays_s, frequencies_hz), out=own_h.flatten(1, 2))
    return h


def subband_eigenvectors(h: Tensor, subbands: int, layers: int) -> Tensor:
    """The strongest unit eigenvectors of HᴴH summed over each subband: [batch, layer, tx, subband].

    Where the columns do not divide evenly, the last subband is the short one. A layer beyond a subband's numerical
    rank is all zeros.
    """
    if short := -h.shape[3] % subbands:
        h = torch.nn.functional.pad(h, (0, short))
    rows = h.unflatten(3, (subbands, -1)).permute(0, 3, 1, 4, 2).flatten(2, 3)
    if rows.shape[2] < rows.shape[3]:  # The smaller Gram matrix has the same eigenvalues.
        vectors = rows.mH @ torch.linalg.eigh(rows @ rows.mH).eigenvectors[..., -layers:]
        gains = power(vectors).sum(2)
    else:
        vectors = torch.linalg.eigh(rows.mH @ rows).eigenvectors[..., -layers:]
        gains = power(rows @ vectors).sum(2)
    # The gains equal the eigenvalues, but have far smaller rounding errors than the solver's.
    is_beyond_rank = gains <= _RANK_TOLERANCE * gains[..., -1:]
    vectors.masked_fill_(is_beyond_rank[:, :, None], 0)
    return normalize_layers(vectors.flip(3).permute(0, 3, 2, 1))


def find_present_layers(vectors: Tensor) -> Tensor:
    """Return bool [batch, layer, subband]: which vectors of [batch, layer, tx, subband] are not all zeros."""
    return power(vectors).sum(2) > 0


def normalize_layers(vectors: Tensor) -> Tensor:
    """Normalize [batch, layer, tx, subband] over tx, and leave all-zero vectors as they are."""
    is_absent = ~find_present_layers(vectors)
    # In place, to keep the strides: they set the order of later sums, and so the last bits of the generated samples.
    return unit_columns(vectors).masked_fill_(is_absent[:, :, None], 0)


def unit_columns(vectors: Tensor) -> Tensor:
    """[batch, layer, tx, subband] with a unit norm over tx."""
    return vectors * (vectors.real.square() + vectors.imag.square()).sum(2, keepdim=True).rsqrt()


class GeneratedSource(ABC):
    def __init__(self, environment: GeneratedEnvironment, stored_form: Any, chunk_size: int = CHUNK_SIZE) -> None:
        self._sizes = {split: getattr(environment, f"{split}_samples") for split in SPLITS}
        self._link = link = environment.downlink
        self._streams = Streams([link.model_dump(), stored_form], environment.seed, chunk_size, self._draw_chunk)

    def size(self, split: str) -> int:
        return int(self._sizes[split])

    def take(self, split: str, indices: Tensor) -> Tensor:
        return self._expand(self._streams.take(split, indices))

    def draw(self, count: int, seed: int) -> Tensor:
        return self._expand(self._streams.fresh(count, seed))

    def _draw_chunk(self, count: int, seed: int) -> Tensors:
        from commbench.phy.paths import draw_paths

        gains, delays_s = draw_paths(self._link, count, seed)
        return {"gains": gains, "delays_s": delays_s}

    @abstractmethod
    def _expand(self, stored: Tensors) -> Tensor: ...


class Channels(GeneratedSource):
    """Stored as paths, which on cdl-8x2 are 26 times smaller than the responses."""

    def __init__(self, environment: CSIEnvironment) -> None:
        super().__init__(environment, "paths")
        self._unit_power = environment.unit_power
        self._frequencies_hz = subcarrier_frequencies(environment.subcarriers, environment.subcarrier_spacing_khz * 1e3)

    def _expand(self, stored: Tensors) -> Tensor:
        h = frequency_response(stored["gains"], stored["delays_s"], self._frequencies_hz)
        if self._unit_power:
            for parts in torch.view_as_real(h).split(16):
                parts *= (2 * parts.square().mean((1, 2, 3, 4), keepdim=True)).rsqrt()
        return h


def block_centres(link: Downlink) -> Tensor:
    """One subcarrier in each resource block, as a reference signal has it, in Hz from the carrier."""
    frequencies_hz = subcarrier_frequencies(link.subcarriers, link.subcarrier_spacing_khz * 1e3)
    return frequencies_hz[RESOURCE_BLOCK // 2 :: RESOURCE_BLOCK]


def with_random_phases(vectors: Tensor, seed: int) -> Tensor:
    """A solver's choice of phase is neither portable nor information. Fix it, and then draw it afresh."""
    fixed = (vectors * torch.arange(vectors.shape[2]).square().cos()[:, None]).sum(2, keepdim=True).angle()
    random = 2 * math.pi * torch.rand(fixed.shape, generator=seeded_generator(seed))
    return (vectors * torch.polar(torch.ones_like(fixed), random - fixed)).contiguous()


class BlockChannels(GeneratedSource):
    """The channels behind `Eigenvectors`, sample for sample: [batch, rx, tx, resource block]."""

    def __init__(self, environment: EigenvectorEnvironment) -> None:
        super().__init__(environment, "paths")

    def _expand(self, stored: Tensors) -> Tensor:
        return frequency_response(stored["gains"], stored["delays_s"], block_centres(self._link))


class Eigenvectors(GeneratedSource):
    def __init__(self, environment: EigenvectorEnvironment) -> None:
        self._subbands, self._layers = environment.subbands, environment.layers
        # Caches from 0.3.1 hold rounding noise in the layers beyond a channel's rank, and must not be reused.
        form = "eigenvectors" if self._layers == 1 else "eigenvectors within rank"
        super().__init__(environment, [form, self._subbands, self._layers])

    def _draw_chunk(self, count: int, seed: int) -> Tensors:
        paths = super()._draw_chunk(count, seed)
        h = frequency_response(paths["gains"], paths["delays_s"], block_centres(self._link))
        return {"vectors": with_random_phases(subband_eigenvectors(h, self._subbands, self._layers), seed)}

    def _expand(self, stored: Tensors) -> Tensor:
        return stored["vectors"]
