"""Muon: momentum, orthogonalised by Newton-Schulz iterations.

It is `torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`, which a test holds it to. That one
takes no convolution kernels, and goes matrix by matrix, which costs a small model a quarter of its step.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from commbench.core.devices import has_bfloat16

MOMENTUM = 0.95
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
# Thin matrices, such as those next to the pixels, do better under Adam.
_LEAST_SIDE = 16


def suits_muon(parameter: Tensor) -> bool:
    return parameter.ndim in (2, 4) and not parameter.is_complex() and min(parameter.shape[:2]) >= _LEAST_SIDE


def _orthogonalise(matrices: Tensor) -> Tensor:
    """[matrix, rows, columns], with every singular value brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    matrices = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_min(1e-7)
    matrices = matrices.to(torch.bfloat16 if has_bfloat16(matrices.device) else torch.float32)
    linear, cubic, quintic = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
                alike[parameter.shape].append(parameter)
        if not (parameters := [parameter for kind in alike.values() for parameter in kind]):
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        ahead = iter(torch._foreach_lerp(gradients, momenta, MOMENTUM))
        if group["weight_decay"]:
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        for kind in alike.values():
            # With the input axis last, a channels-last kernel flattens without a copy.
            targets = [parameter.movedim(1, -1) for parameter in kind]
            updates = _orthogonalise(torch.stack([next(ahead).movedim(1, -1) for _ in kind]).flatten(2))
            updates = updates.float().contiguous() * (group["lr"] * (0.2 * math.sqrt(max(updates.shape[1:]))))
            torch._foreach_sub_(targets, updates.unflatten(2, targets[0].shape[1:]).unbind())
