from pathlib import Path

import torch

from .network import Autoencoder


def train(vectors: torch.Tensor, checkpoint: Path, steps: int = 500) -> None:
    model = Autoencoder(vectors.shape[1])
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(steps):
        batch = vectors[torch.randint(len(vectors), (128,))]
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"steps": steps, "state_dict": model.state_dict()}, checkpoint)
