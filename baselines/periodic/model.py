"""Report every so many slots."""

from ..threshold.model import Threshold


class Periodic(Threshold):
    """A threshold on the report's age."""

    watched = 0

    def limits(self) -> list[float]:
        return [(period - 0.5) / self.spec.slots for period in range(1, self.spec.slots + 2)]
