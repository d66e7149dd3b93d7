"""The optimiser and the learning-rate schedule that a recipe names."""

import torch
from torch import Tensor, nn

from commbench.core.recipe import Plan
from commbench.core.tensor_files import Tensors
from commbench.harness.training.muon import Muon, suits_muon


class Optimiser:
    """AdamW, or Muon on the weight matrices and convolution kernels with AdamW on the rest."""

    def __init__(self, model: nn.Module, plan: Plan) -> None:
        self._plan = plan
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        # On the device, where a step that is replayed as a CUDA graph reads it afresh.
        self._rate = torch.zeros((), device=self._parameters[0].device)
        kernels = [p for p in self._parameters if plan.optimizer == "muon" and suits_muon(p)]
        others = [p for p in self._parameters if not any(p is kernel for kernel in kernels)]
        self._optimisers: list[torch.optim.Optimizer] = []
        if others:
            fused = not any(parameter.is_complex() for parameter in others)
            decay = 0 if kernels else plan.weight_decay
            adam = torch.optim.AdamW(
                others, 0, (0.9, 0.99), weight_decay=decay, fused=fused, capturable=self._rate.is_cuda
            )
            self._optimisers.append(adam)
        if kernels:
            self._optimisers.append(Muon(kernels, plan.weight_decay))

    def schedule(self, progress: float) -> None:
        """Set the rate for a step that is `progress` of the way through the budget."""
        warmup = self._plan.warmup
        share = progress / warmup if progress < warmup else max(0, 1 - progress) / (1 - warmup)
        self._rate.fill_(self._plan.learning_rate * share)

    def step(self, loss: Tensor) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, self._plan.gradient_clip, foreach=True)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = self._rate
            optimiser.step()

    def state(self) -> Tensors:
        return {
            f"{which}/{index}/{name}": value
            for which, optimiser in enumerate(self._optimisers)
            for index, values in optimiser.state_dict()["state"].items()
            for name, value in values.items()
        }

    def load_state(self, tensors: Tensors) -> None:
        states = [optimiser.state_dict() for optimiser in self._optimisers]
        for key, value in tensors.items():
            which, index, name = key.split("/")
            parameter = self._optimisers[int(which)].param_groups[0]["params"][int(index)]
            if value.shape == parameter.shape:  # The fused step needs the parameter's memory layout.
                value = torch.empty_like(parameter).copy_(value)
            states[int(which)]["state"].setdefault(int(index), {})[name] = value
        for optimiser, state in zip(self._optimisers, states, strict=True):
            optimiser.load_state_dict(state)
