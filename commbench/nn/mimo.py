"""Linear algebra of small MIMO matrices."""

import torch
from torch import Tensor


def dominant_eigenpair(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The largest eigenvalue [...] and its unit eigenvector [..., n] of Hermitian matrices [..., n, n].

    2 × 2 has a closed form, which is many times as fast as a batched decomposition.
    """
    if gram.shape[-1] == 1:
        return gram[..., 0, 0].real, torch.ones_like(gram[..., 0])
    if gram.shape[-1] > 2:
        values, vectors = torch.linalg.eigh(gram)
        return values[..., -1], vectors[..., -1]
    first, second, corner = gram[..., 0, 0].real, gram[..., 1, 1].real, gram[..., 1, 0]
    real, imaginary, gap = corner.real.contiguous(), corner.imag.contiguous(), (first - second) / 2
    size = torch.hypot(real, imaginary)
    tilt = torch.atan2(size, gap) / 2
    turn = torch.atan2(imaginary, real)
    vector = [tilt.cos(), torch.zeros_like(tilt), tilt.sin() * turn.cos(), tilt.sin() * turn.sin()]
    vectors = torch.view_as_complex(torch.stack(vector, -1).unflatten(-1, (2, 2)))
    return (first + second) / 2 + torch.hypot(gap, size), vectors


def apply_matrices(matrices: Tensor, symbols: Tensor) -> Tensor:
    """[batch, block, out, in] applied to [batch, in, use], the uses split evenly over the blocks."""
    blocks = symbols.unflatten(2, (matrices.shape[1], -1)).transpose(1, 2)
    return (matrices @ blocks).transpose(1, 2).flatten(2)


def symbol_power(symbols: Tensor) -> Tensor:
    """Power per use, summed over antennas or streams: [batch, antenna, use] -> [batch]."""
    return torch.view_as_real(symbols.resolve_conj()).square().flatten(1).sum(1) / symbols.shape[2]


def normalise_power(symbols: Tensor) -> Tensor:
    """Each sample scaled to use the whole power budget of 1."""
    return symbols * symbol_power(symbols).clamp_min(1e-30).rsqrt()[:, None, None]


def svd_precoder(h: Tensor) -> tuple[Tensor, Tensor]:
    """The precoder [..., tx, stream] and the singular values [..., stream], strongest first.

    There are min(rx, tx) streams. Each column's first entry is made real, so that the two ends of
    a link agree on its phase whatever library computes it.
    """
    if h.shape[-2] == 2 <= h.shape[-1]:
        precoder, gains = _two_row_svd(h)
    elif h.shape[-2] == 1:
        row = h.conj().resolve_conj() + 1e-15
        precoder, gains = row.mT * _energy(row).rsqrt()[..., None], _energy(row).sqrt()
    else:
        _, gains, right = torch.linalg.svd(h, full_matrices=False)
        precoder = right.mH
    return precoder * torch.exp(-1j * precoder[..., :1, :].angle()), gains


def _two_row_svd(h: Tensor) -> tuple[Tensor, Tensor]:
    """In closed form. A batched decomposition makes the CPU wait for a GPU, and is slow on a link of many blocks."""
    first, second = h.conj().resolve_conj().unbind(-2)
    corner = (second.conj() * first).sum(-1)
    gram = torch.stack([_energy(first) + 0j, corner.conj(), corner, _energy(second) + 0j], -1).unflatten(-1, (2, 2))
    top, bottom = dominant_eigenpair(gram)[1][..., None].unbind(-2)
    strong, weak = first * top + second * bottom, second * top.conj() - first * bottom.conj()
    # A trace of two fixed vectors gives a channel of rank 1 or 0 its missing directions.
    fixed = torch.arange(h.shape[-1], device=h.device).square().cos()
    strong = strong + 1e-15 * fixed
    strong_gain = _energy(strong).sqrt()[..., None]
    strong, weak = strong * (1 / strong_gain), weak + 1e-6j * strong_gain * fixed.flip(0)
    weak = weak - strong * (strong.conj() * weak).sum(-1, keepdim=True)
    weak_gain = _energy(weak).clamp_min(1e-44).sqrt()[..., None]
    return torch.stack([strong, weak * (1 / weak_gain)], -1), torch.cat([strong_gain, weak_gain], -1)


def _energy(vectors: Tensor) -> Tensor:
    return torch.view_as_real(vectors).square().sum((-2, -1))


def subchannel_snr(gains: Tensor, noise_power: Tensor) -> Tensor:
    """λ² P / (streams σ²), linear: each sub-channel's SNR under an equal split. `gains` is [batch, block, stream]."""
    return gains.square() / (gains.shape[-1] * noise_power[:, None, None])


def _inverse(matrices: Tensor) -> Tensor:
    """Of positive definite matrices, without the test for a singular one that makes the CPU wait for a GPU."""
    if matrices.shape[-1] == 3:
        cofactors = torch.linalg.cross(matrices.roll(-1, -2), matrices.roll(-2, -2))
        return cofactors.mT / (matrices[..., :1, :] * cofactors[..., :1, :]).sum(-1, keepdim=True)
    if matrices.shape[-1] != 2:
        return matrices.reciprocal() if matrices.shape[-1] == 1 else torch.linalg.inv_ex(matrices).inverse
    a, b, c, d = matrices.flatten(-2).unbind(-1)
    return (torch.stack([d, -b, -c, a], -1) / (a * d - b * c)[..., None]).unflatten(-1, (2, 2))


def lmmse(h: Tensor, received: Tensor, noise_power: Tensor) -> tuple[Tensor, Tensor]:
    """The least-squares-error estimate of unit-power streams sent through h [batch, block, rx, stream].

    Returns it, [batch, stream, use], and its error variance, [batch, block, stream]. The filter is
    solved once a block, in double precision so that it holds at any SNR.
    """
    h, noise = h.to(torch.complex128), noise_power.double()[:, None, None, None]
    inverse = _inverse(h.mH @ h + noise * torch.eye(h.shape[-1], device=h.device))
    error = (noise * inverse).diagonal(dim1=-2, dim2=-1).real
    return apply_matrices((inverse @ h.mH).to(received.dtype), received), error.float()


def water_filling(snr: Tensor) -> Tensor:
    """The shares of unit power that maximise Σ log(1 + share · snr), over the last axis."""
    floors = snr.clamp_min(1e-30).reciprocal()
    counts = torch.arange(1, snr.shape[-1] + 1, device=snr.device)
    # Measured from the lowest floor, so that a deep fade does not round the power away.
    floors = floors - floors.amin(-1, keepdim=True)
    level = ((1 + floors.sort(-1).values.cumsum(-1)) / counts).amin(-1, keepdim=True)
    return (level - floors).clamp_min(0)
