"""Separation with an ideal channel code: HEVC at the rate that each channel and its estimates support."""

from torch import Tensor

from commbench import ImageCodec, ImageSpec, Link, Reference

from ..hevc.coder import ImageCoder
from .rates import compute_achievable_rate


class HEVCCapacity(Reference, ImageCodec):
    """No code of a few hundred symbols reaches capacity, so this is a reference and is not ranked."""

    uses_csit = True

    def __init__(self, spec: ImageSpec, preset: str = "slow") -> None:
        super().__init__(spec)
        self.coder = ImageCoder(*spec.image_shape[1:], preset)

    def reconstruct(self, batch: dict[str, Tensor]) -> Tensor:
        images = batch["source"]
        self.coder = self.coder.for_size(*images.shape[2:])  # Validation images may be smaller than the spec's.
        rates = compute_achievable_rate(Link.of(batch))
        budgets = (rates * batch["noise"].shape[2] // 8).long().tolist()
        output = images.mean((2, 3), keepdim=True).expand_as(images).clone()
        for index, (image, budget) in enumerate(zip(images, budgets, strict=True)):
            if (data := self.coder.best_fit(image, budget)) and (decoded := self.coder.decode(data)) is not None:
                output[index] = decoded
        return output
