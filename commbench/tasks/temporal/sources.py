"""Sequences of eigenvectors, [batch, report, tx, subband]: generated, or from a user's file."""

import numpy as np
import torch
from torch import Tensor

from commbench.core.errors import CommbenchError
from commbench.core.task import DataFile
from commbench.core.tensor_files import Tensors
from commbench.data.scratch import file_split
from commbench.data.stored_arrays import StoredArray
from commbench.tasks.csi.channel_files import ChannelFile, ChannelFormat
from commbench.tasks.csi.channels import (
    GeneratedSource,
    block_centres,
    frequency_response,
    subband_eigenvectors,
    with_random_phases,
)
from commbench.tasks.temporal.schema import TemporalEnvironment

_REPORTS_IN_CHUNK, _REPORTS_AT_ONCE = 800, 512


class Sequences(GeneratedSource):
    def __init__(self, environment: TemporalEnvironment) -> None:
        self._subbands = environment.subbands
        self._starts_s = tuple(report * environment.interval_ms / 1e3 for report in range(environment.reports))
        form = ["sequences", self._subbands, environment.reports, environment.interval_ms]
        super().__init__(environment, form, max(1, _REPORTS_IN_CHUNK // environment.reports))

    def _draw_chunk(self, count: int, seed: int) -> Tensors:
        from commbench.phy.paths import draw_moving_users

        gains, delays_s, indoor = draw_moving_users(self._link, self._starts_s, count, seed)
        h = frequency_response(gains.flatten(1, 2), delays_s, block_centres(self._link))
        reports = h.reshape(-1, *gains.shape[2:4], h.shape[3]).split(_REPORTS_AT_ONCE)
        vectors = torch.cat([subband_eigenvectors(part, self._subbands, 1) for part in reports])
        return {
            "vectors": with_random_phases(vectors.view(count, -1, *vectors.shape[2:]), seed),
            "indoor": indoor.clone(),
        }

    def _expand(self, stored: Tensors) -> Tensor:
        return stored["vectors"]

    def indoor(self, split: str, indices: Tensor) -> Tensor:
        return self._streams.take(split, indices)["indoor"]


class SequenceFile(ChannelFile):
    """A user with a report that is all zeros is left out. The splits are of whole users."""

    def __init__(self, file: DataFile, file_format: ChannelFormat, reports: int) -> None:
        self._report_count = reports
        super().__init__(file, file_format)
        if "time" not in self.sizes:
            raise CommbenchError(
                f"{file.path} needs an axis of reports. Name it time, as in --axes user,time,tx,subband."
            )
        if (found := self.sizes["time"]) != reports:
            raise CommbenchError(
                f"{file.path}, read as {self.layout}, has {found} reports a user, and the environment has {reports}. "
                f"Add --set reports={found}, or name the axes with --axes."
            )
        users, first_rows, counts = np.unique(self.places // reports, return_index=True, return_counts=True)
        self.blocked = (len(self.places) + self.blocked) // reports - int((whole := counts == reports).sum())
        self.places, self._rows_of = users[whole], torch.from_numpy(first_rows[whole, None] + np.arange(reports))
        if not whole.any():
            raise CommbenchError(f"Every user of {file.path} has a report that is all zeros.")

    def _get_default_axes(self, array: StoredArray) -> str:
        """Assume [user, time, tx, subband] or [user, time, rx, tx, subcarrier], the first two perhaps of cells."""
        complex_axes = [] if array.dtype.kind == "c" else ["complex"]
        axis_count = len(array.shape) - len(complex_axes)
        has_time_axis = axis_count >= 4 and array.shape[1] == self._report_count
        if array.unflattened and not has_time_axis:
            axis_count = len(array.unflattened.shape) - len(complex_axes)
        row_axes = ["rx"] if axis_count > 4 else []
        return ",".join(["user", "time", *row_axes, "tx", "subcarrier", *complex_axes])

    def size(self, split: str) -> int:
        return len(file_split(len(self._rows_of), split, self.path))

    def take(self, split: str, indices: Tensor) -> Tensor:
        rows = self._rows_of[indices + file_split(len(self._rows_of), split, self.path).start]
        return torch.from_numpy(self._rows[rows.flatten().numpy()][:, 0]).unflatten(0, rows.shape)
