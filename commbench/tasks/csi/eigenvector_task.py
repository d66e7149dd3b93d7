"""CSI feedback of each subband's precoding vectors, as 3GPP evaluates it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from commbench.core.codec import Codec, PayloadCodec
from commbench.core.console import say
from commbench.core.errors import CommbenchError
from commbench.core.running import codec_code
from commbench.core.splits import SPLITS
from commbench.core.task import DataFile
from commbench.core.tensor_files import Tensors
from commbench.nn.similarity import squared_cosine
from commbench.tasks.csi.channel_files import ChannelFile
from commbench.tasks.csi.channels import BlockChannels, Eigenvectors, find_present_layers
from commbench.tasks.csi.codec import CSICodec, CSISpec
from commbench.tasks.csi.metrics import at_unit_peak
from commbench.tasks.csi.schema import EigenvectorEnvironment
from commbench.tasks.csi.sum_rate import sum_rate
from commbench.tasks.csi.task import FeedbackTask, decode_payload
from commbench.tasks.csi.vector_files import VectorFormat

SUM_RATE_SAMPLES = 2_000


class EigenvectorTask(FeedbackTask):
    """The phase of each vector is arbitrary, so there is no NMSE.

    A layer beyond a subband's rank is all zeros in the source, and no metric includes it.
    """

    environment: EigenvectorEnvironment

    def _open(self) -> tuple[CSISpec, Eigenvectors]:
        environment = self.environment
        shape = (environment.layers, environment.channel_shape[1], environment.subbands)
        return CSISpec(shape, environment.subbands, environment.ports, "eigenvectors"), Eigenvectors(environment)

    def _read_file(self, file: DataFile) -> ChannelFile:
        source = ChannelFile(file, VectorFormat(self.spec, self.environment))
        layers = self.environment.layers
        counts = source.layer_counts
        if not counts.all():
            rank = counts.argmin()
            raise CommbenchError(
                f"{file.path}: no sample has a rank above {rank}, and the environment has layers = {layers}. "
                f"Add --set layers={rank}, or choose an environment of that rank."
            )
        absent_count = (counts[0] - counts).sum()
        if absent_count:
            say(
                f"{absent_count:,} of the {layers * counts[0]:,} vectors of {file.path} are layers beyond their "
                "subband's rank. They are all zeros, and are not scored."
            )
        return source

    def spec_for(self, codec: type[Codec]) -> CSISpec:
        """That of one layer, if the entry asks for it or the codec takes no more."""
        one = replace(self.spec, shape=(1, *self.spec.shape[1:]))
        with codec_code("supports", codec):
            whole = one == self.spec or any(codec.supports(self.spec, point) for point in self.environment.points)
            only_one = not whole and codec.supports(one, self.environment.points[-1] // self.environment.layers)
        return one if self.environment.per_layer or only_one else self.spec

    def shares(self, spec: CSISpec) -> int:
        return self.spec.shape[0] // spec.shape[0]

    def send(self, codec: PayloadCodec, batch: Tensors) -> tuple[Tensors, Tensors]:
        if (layers := self.shares(codec.spec)) == 1:
            return super().send(codec, batch)
        count, share = len(batch["source"]), int(batch["budget"][0]) // layers
        apart = {"source": batch.get("estimate", batch["source"]).flatten(0, 1)[:, None]}
        apart |= {"flips": batch["flips"][:, : layers * share].reshape(-1, share)} if "flips" in batch else {}
        message, cost = super().send(codec, apart | {"budget": torch.full((count * layers,), share)})
        return {"payload": message["payload"].view(count, -1)}, {"bits": cost["bits"].view(count, -1).sum(1)}

    def receive(self, codec: CSICodec, message: Tensors) -> Tensor:
        payload, shares, (layers, *rest) = message["payload"], self.shares(codec.spec), self.spec.shape
        vectors = decode_payload(codec, payload.reshape(shares * len(payload), -1), (layers // shares, *rest))
        return vectors.reshape(len(payload), *self.spec.shape)

    @cached_property
    def _channels(self) -> BlockChannels:
        return BlockChannels(self.environment)

    def advice(self, codec: Codec, split: str, quantities: Mapping[str, np.ndarray]) -> str | None:
        """Report the samples whose rank is below the environment's number of layers."""
        layers = self.environment.layers
        if layers == 1:
            return None
        sample_count = len(quantities["sgcs"])
        last_layer = quantities.get(f"sgcs_layer{layers}")
        absent_count = sample_count if last_layer is None else np.isnan(last_layer).sum()
        if not absent_count:
            return None
        return (
            f"{absent_count:,} of the {sample_count:,} samples have a rank below layers = {layers}, "
            "and are scored only on the layers that they have"
        )

    def _sum_rates(self, batch: Tensors, reconstruction: Tensor) -> Tensors:
        """Each sample's group's, for the groups that are whole in this batch and among a split's first samples."""
        users, keys = self.environment.sum_rate_users, batch["key"].cpu()
        numbers, split = keys // len(SPLITS), SPLITS[int(keys[0]) % len(SPLITS)]
        count = min(len(keys), SUM_RATE_SAMPLES - int(numbers[0])) // users * users
        if count <= 0 or numbers[0] % users or (numbers.diff() != 1).any():
            return {}
        channels = self._channels.take(split, numbers[:count]).to(reconstruction.device).unflatten(0, (-1, users))
        snr, rates = 10 ** (self.environment.sum_rate_snr_db / 10), {}
        for name, vectors in {"sum_rate": reconstruction, "sum_rate_perfect": batch["source"]}.items():
            rate = sum_rate(channels, vectors[:count, 0].unflatten(0, (-1, users)), snr).repeat_interleave(users)
            rates[name] = torch.nn.functional.pad(rate, (0, len(keys) - count), value=torch.nan)
        return rates

    def measure(self, batch: Tensors, reconstruction: Tensor, ranking_only: bool = False) -> Tensors:
        similarity = squared_cosine(batch["source"], at_unit_peak(reconstruction), 2)
        is_present = find_present_layers(batch["source"]).float()
        # An absent layer's similarity is 0, so a mean over the present ones is the mean over their share.
        present_share = is_present.mean((1, 2))
        quantities = {
            "sgcs": similarity.mean((1, 2)) / present_share,
            "rho": similarity.sqrt().mean((1, 2)) / present_share,
        }
        if self.environment.layers > 1:
            layer_means = similarity.mean(2) / is_present.mean(2)
            quantities |= {f"sgcs_layer{n}": values for n, values in enumerate(layer_means.T, 1)}
        elif "key" in batch and self.data is None and not ranking_only:
            quantities |= self._sum_rates(batch, reconstruction)
        return quantities
