"""A Gaussian mixture of channels [antenna, delay], whose class is a spatial basis, a delay basis and a variance map."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from commbench.nn import power, unit_phase

_CHUNK = 250
# Samples' worth of the overall mean that each class's estimate includes.
_PRIOR = 0.3
_PHASE_ROUNDS = 2


class Analysis(NamedTuple):
    """Each is [batch, candidate, ...]."""

    spatial: Tensor
    delay: Tensor
    maps: Tensor
    samples: Tensor
    """The sample, with its free phases and scale set for that class."""
    coefficients: Tensor
    costs: Tensor


def _grams(rows: Tensor) -> Tensor:
    return torch.view_as_real(rows @ rows.mH).flatten(-3)


class Bases(nn.Module):
    """Classes of covariance along one axis, as their eigenvectors and the roots of their eigenvalues."""

    vectors: Tensor
    deviations: Tensor

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(count, size, size, dtype=torch.cfloat))
        self.register_buffer("deviations", torch.zeros(count, size))

    def scorer(self, floor: float) -> tuple[Tensor, Tensor]:
        variances = self.deviations.square() + floor
        precisions = (self.vectors / variances[:, None]) @ self.vectors.mH
        return torch.view_as_real(precisions).flatten(1).T.contiguous(), variances.log().mean(1)

    def estimate(self, sums: Tensor, counts: Tensor) -> None:
        """From each class's summed `_grams`. Its eigenvalues are scaled to a sum of 1."""
        means = sums + _PRIOR * sums.sum(0) / counts.sum()
        values, vectors = torch.linalg.eigh(torch.view_as_complex(means.view(*self.vectors.shape, 2)))
        self.vectors.copy_(vectors.flip(2))
        self.deviations.copy_((values.clamp_min(0) / values.sum(1, keepdim=True)).flip(1).sqrt())


def _likeliest(rows: Tensor, scorer: tuple[Tensor, Tensor], floor: float, count: int) -> Tensor:
    """The classes under which `rows` are likeliest at any scale, with noise of `floor` added to both."""
    precisions, log_volumes = scorer
    traces = precisions[:: 2 * rows.shape[-2] + 2].sum(0)
    fits = _grams(rows) @ precisions / power(rows).sum((-2, -1))[..., None].clamp_min(1e-30) + floor * traces
    return (fits.log() + log_volumes).topk(min(count, len(log_volumes)), largest=False).indices


class Mixture(nn.Module):
    """`noise` is the error of one coefficient, over the sample's energy, at which classes are compared.

    With `free_phases`, each column is a vector whose phase does not matter. Its samples are then
    turned and scaled to make the first coefficient 1, which so needs no bits.
    """

    maps: Tensor
    """Each coefficient's deviation over the product of its two bases'."""

    def __init__(self, shape: tuple[int, int], counts: tuple[int, ...], noise: float, free_phases: bool) -> None:
        super().__init__()
        self.noise, self.free_phases = noise, free_phases
        self.spatial, self.delay = Bases(counts[0], shape[0]), Bases(counts[1], shape[1])
        self.register_buffer("maps", torch.ones(counts[2], *shape))

    def _products(self, spatial: Tensor, delay: Tensor) -> Tensor:
        return self.spatial.deviations[spatial][..., None] * self.delay.deviations[delay][..., None, :]

    def variances(self, spatial: Tensor, delay: Tensor, maps: Tensor) -> Tensor:
        return (self._products(spatial, delay).double() * self.maps[maps]).square()

    def synthesise(self, spatial: Tensor, delay: Tensor, coefficients: Tensor) -> Tensor:
        if self.free_phases:
            coefficients = coefficients.clone()
            coefficients[..., 0, 0] = 1
        return self.spatial.vectors[spatial] @ coefficients @ self.delay.vectors[delay].mT

    def scorers(self) -> list[tuple[Tensor, Tensor]]:
        return [self.spatial.scorer(self.noise), self.delay.scorer(self.noise)]

    def analyse(self, samples: Tensor, scorers: list[tuple[Tensor, Tensor]], count: int) -> Analysis:
        """The `count` likeliest spatial classes of each sample, each with its best delay class and map."""
        spatial = _likeliest(samples, scorers[0], self.noise, count)
        rows, samples = self.spatial.vectors[spatial].mH @ samples[:, None], samples[:, None]
        for left in range(_PHASE_ROUNDS if self.free_phases else 0, -1, -1):
            # Strong rows are whitened, so that each row that gets bits has a say in the delay class.
            strengths = (self.spatial.deviations[spatial].square() + 4 * self.noise).rsqrt()
            delay = _likeliest((rows * strengths[..., None]).mT, scorers[1], self.noise, 1)[..., 0]
            basis = self.delay.vectors[delay]
            coefficients, products = rows @ basis.conj(), self._products(spatial, delay).square()
            if left:  # Turn each column towards the part of the sample that this class can carry.
                kept = products / (products + self.noise)
                for _ in range(3):
                    turns = unit_phase((rows.conj() * ((coefficients * kept) @ basis.mT)).sum(-2, keepdim=True))
                    rows, samples = rows * turns, samples * turns
                    coefficients = rows @ basis.conj()
        if self.free_phases:
            first = coefficients[..., :1, :1]
            factor = unit_phase(first).conj() / first.abs().clamp_min(0.05)
            coefficients, samples = coefficients * factor, samples * factor
            coefficients[..., 0, 0] = 0
        # A map is judged on the coefficients over their products, with each one's say set by its strength.
        samples, say = samples.expand_as(coefficients), (products / (products + self.noise)).flatten(-2)
        ratios = (power(coefficients) / products.clamp_min(1e-30)).flatten(-2)
        maps = self.maps.flatten(1).square().clamp_min(1e-12)
        fits = (say * ratios) @ maps.reciprocal().T + say @ maps.log().T
        costs, chosen = fits.min(-1)
        return Analysis(
            spatial, delay, chosen, samples, coefficients, costs + (products + self.noise).log().sum((-2, -1))
        )

    def _best(self, samples: Tensor, count: int) -> Iterator[Analysis]:
        scorers = self.scorers()
        for chunk in samples.split(_CHUNK):
            found = self.analyse(chunk, scorers, count)
            rows, best = torch.arange(len(chunk), device=chunk.device), found.costs.argmin(1)
            yield Analysis(*(part[rows, best] for part in found))

    def fit(self, samples: Tensor, rounds: int) -> None:
        """Hard expectation-maximisation, from classes that are each one sample."""
        for bases, rows in ((self.spatial, samples), (self.delay, samples.mT)):
            picks = torch.randint(len(samples), (len(bases.vectors),))
            bases.estimate(_grams(rows[picks]), torch.ones(len(picks)))
        self.maps.copy_((0.3 * torch.randn_like(self.maps) + 0.3 * torch.randn_like(self.maps[:, :1, :1])).exp())
        for _ in range(rounds):
            parts = (self.spatial.vectors, self.delay.vectors)
            spatial, delay = (torch.zeros_like(torch.view_as_real(part).flatten(1)) for part in parts)
            energies, says = torch.zeros_like(self.maps), torch.zeros_like(self.maps)
            for found in self._best(samples, 1):
                own = found.samples * power(found.samples).sum((1, 2), keepdim=True).clamp_min(1e-30).rsqrt()
                spatial.index_add_(0, found.spatial, _grams(own))
                delay.index_add_(0, found.delay, _grams(own.mT))
                products = self._products(found.spatial, found.delay).square()
                energies.index_add_(0, found.maps, power(found.coefficients) / (products + self.noise))
                says.index_add_(0, found.maps, products / (products + self.noise))
            energies, says = (sums + _PRIOR * sums.sum(0) / len(samples) for sums in (energies, says))
            self.maps.copy_((energies / says.clamp_min(1e-30)).sqrt().clamp(max=1e4))
            self.spatial.estimate(spatial, torch.tensor(len(samples)))
            self.delay.estimate(delay, torch.tensor(len(samples)))
