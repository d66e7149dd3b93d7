"""`torch.compile` on the parts of a codec that its recipe names."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from commbench.core.recipe import Plan
from commbench.core.running import codec_code
from commbench.harness.training.checkpoints import Budget

# Compiling takes a minute or two, which a shorter run would not win back.
_LEAST_STEPS, _LEAST_SECONDS = 1_000, 300
_MOST_SHAPES = 64  # Each part of each budget's model counts as one.


def compiles(plan: Plan, budget: Budget, device: torch.device) -> bool:
    # A GPU needs Triton, and torch for Windows comes without it.
    can = find_spec("triton") is not None if device.type == "cuda" else plan.compile_on_cpu
    return can and ((budget.steps or 0) >= _LEAST_STEPS or (budget.seconds or 0) >= _LEAST_SECONDS)


def _call(part: nn.Module, *args: Any, **keywords: Any) -> Any:
    """`Module.compile` would leave out torch's own layers, and so nearly all of an `nn.Sequential`."""
    return part._call_impl(*args, **keywords)


class Compilation:
    def __init__(self, codec: nn.Module, plan: Plan, budget: Budget, device: torch.device) -> None:
        # This mode replays each part as a CUDA graph, which cannot be inside the whole step's.
        self._mode = "reduce-overhead" if device.type == "cuda" and not plan.cuda_graph else None
        with codec_code("compile", codec):
            self._parts = [codec.get_submodule(name) for name in plan.compile if compiles(plan, budget, device)]
            for part in self._parts:
                torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MOST_SHAPES)
                part._compiled_call_impl = partial(torch.compile(_call, mode=self._mode, dynamic=False), part)

    def give_up(self) -> bool:
        """Run eagerly from now on. Returns whether anything was compiled."""
        parts, self._parts = self._parts, []
        for part in parts:
            part._compiled_call_impl = None
        return bool(parts)

    def begin_step(self) -> None:
        """The last step's outputs may now be overwritten."""
        if self._mode and self._parts:
            torch.compiler.cudagraph_mark_step_begin()

    def paused(self) -> AbstractContextManager[object]:
        """For validation, whose other shapes would each be compiled afresh."""
        return torch.compiler.set_stance("force_eager") if self._parts else nullcontext()
