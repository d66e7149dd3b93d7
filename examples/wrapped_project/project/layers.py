from torch import Tensor, nn


class Rounding(nn.Module):
    """Values in 0..1 to the nearest of `levels`, with a straight-through gradient."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.top = levels - 1

    def forward(self, values: Tensor) -> Tensor:
        return values + ((values * self.top).round() / self.top - values).detach()
