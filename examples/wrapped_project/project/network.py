from torch import Tensor, nn

from .layers import Rounding


class Autoencoder(nn.Module):
    """Real vectors of `size` through 36 values of 16 levels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(size, 36), nn.BatchNorm1d(36), nn.Sigmoid(), Rounding(16))
        self.decoder = nn.Sequential(nn.BatchNorm1d(36), nn.Linear(36, size))

    def forward(self, vectors: Tensor) -> Tensor:
        return self.decoder(self.encoder(vectors))
