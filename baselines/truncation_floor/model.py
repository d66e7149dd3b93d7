"""The best that a codec can do once it has cut the channel to the environment's delay window."""

from torch import Tensor

from commbench import CSICodec, CSISpec, Reference, Task
from commbench.core.notices import say_once
from commbench.nn import from_delay, to_delay


class TruncationFloor(Reference, CSICodec):
    """The window, unquantised. It is the same at every budget, and bounds the NMSE under any impairment."""

    @classmethod
    def supports(cls, spec: CSISpec, point: float) -> bool:
        return spec.source == "channel"

    def measure(self, task: Task, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if "estimate" in batch or "flips" in batch:
            say_once(
                "truncation-floor projects the true channel, so estimation_snr_db and bit_error_rate do not move it. "
                "Its NMSE remains a lower bound for every codec that keeps this delay window."
            )
        return super().measure(task, batch)

    def reconstruct(self, batch: dict[str, Tensor]) -> Tensor:
        return from_delay(to_delay(batch["source"], self.spec.delay_taps), self.spec.shape[2])
