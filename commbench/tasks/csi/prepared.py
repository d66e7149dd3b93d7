"""A codec's fixed front end, applied once to each training sample."""

from collections.abc import Callable

import torch
from torch import Tensor

from commbench.core.devices import send_ahead
from commbench.core.running import codec_code
from commbench.tasks.csi.codec import CSICodec

_MOST_BYTES_ON_CPU, _SHARE_OF_GPU = 1 << 30, 4
_LEAST_RUN = 250


class PreparedSamples:
    """Keeps what `codec.prepare` makes of the training samples on the device, for as many as fit.

    They are prepared in order, a run at each step, because neighbouring samples are stored together.
    The room is 1 GB on a CPU, and a quarter of a GPU's free memory.
    """

    def __init__(self, codec: CSICodec, inputs: Callable[[Tensor], Tensor], size: int) -> None:
        self._codec, self._inputs = codec, inputs
        first = self._prepare(torch.arange(1))
        room = torch.cuda.mem_get_info(first.device)[0] // _SHARE_OF_GPU if first.is_cuda else _MOST_BYTES_ON_CPU
        count = min(size, max(1, room // first.nbytes))
        self._kept, self._ready = first.new_empty(count, *first.shape[1:]), 0

    def take(self, indices: Tensor) -> Tensor:
        stop = min(len(self._kept), int(indices.max()) + 1, self._ready + max(_LEAST_RUN, 4 * len(indices)))
        if stop > self._ready:
            self._kept[self._ready : stop], self._ready = self._prepare(torch.arange(self._ready, stop)), stop
        samples = self._kept[send_ahead(indices.clamp(max=self._ready - 1), self._kept.device)]
        if len(missing := (indices >= self._ready).nonzero()[:, 0]):
            samples[send_ahead(missing, self._kept.device)] = self._prepare(indices[missing])
        return samples

    @torch.no_grad()
    def _prepare(self, indices: Tensor) -> Tensor:
        inputs = self._inputs(indices)
        with codec_code("prepare", self._codec):
            return self._codec.prepare(inputs)
