"""The result of one evaluation, and its files. Loads no torch."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from commbench.core.catalog import changed_fields, describe_environment, restore_environment, standard_environment
from commbench.core.environment import Environment
from commbench.core.errors import CommbenchError
from commbench.core.files import SAMPLES_SUFFIX, get_samples_path, write_together
from commbench.core.metrics import Metric
from commbench.core.parsing import Schema, digest, validate
from commbench.core.provenance import ContentHash, Training
from commbench.harness.convergence import assess_convergence
from commbench.harness.remote import is_url

if TYPE_CHECKING:
    import pandas as pd

_COUNTED_COSTS = ("parameters", "model_bytes", "encoder_macs", "decoder_macs")
MAX_NAME = 64
SCHEMA_VERSION: Final = 3
SCORER_VERSION = 1
"""Raised when a change to the harness moves a score."""


class Submission(Schema):
    """How to score an entry again. In a record, paths are relative to the boards' folder, so the two can move."""

    codec: str
    weights: str | None = None
    options: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    """The environment's entry fields."""
    transfer: bool = False

    def _moved(self, move: Callable[[Path], str], env_id: str | None) -> Self:
        environment = standard_environment(env_id) if env_id else Environment

        def moved(key: str, value: Any) -> Any:
            file, _, class_name = str(value).rpartition(":")
            if key in ("codec", *environment.codec_fields) and file.endswith(".py"):
                return f"{move(Path(file).expanduser())}:{class_name}"
            is_folder = key in ("weights", *environment.weights_fields) and value and not is_url(value)
            return move(Path(value).expanduser()) if is_folder else value

        settings = {key: moved(key, value) for key, value in self.settings.items()}
        paths = {key: moved(key, getattr(self, key)) for key in ("codec", "weights")}
        return self.model_copy(update=paths | {"settings": settings})

    def relative_to(self, folder: Path, env_id: str) -> Self:
        def move(path: Path) -> str:
            path, root = path.resolve(), folder.resolve()
            return Path(os.path.relpath(path, root) if path.anchor == root.anchor else path).as_posix()

        return self._moved(move, env_id)

    def resolved(self, folder: Path, env_id: str | None = None) -> Self:
        return self._moved(lambda path: str((folder / path).resolve()), env_id)


class Timing(Schema):
    """Processor time for a sample on one thread, in batches of up to 32. It never makes a record stale."""

    encode_ms: float
    decode_ms: float
    processor: str


class Costs(BaseModel):
    """None is unknown."""

    parameters: int | None
    model_bytes: int | None = None
    """The size of the parameters and stored arrays of both ends, in the data types that the model runs with."""
    encoder_macs: int | None = None
    decoder_macs: int | None = None
    macs_omit: list[str] = []
    """The kinds of work that the codec does and the counts leave out."""
    timing: Timing | None = None

    def __add__(self, other: "Costs") -> "Costs":
        sums: dict[str, Any] = {}
        for name in _COUNTED_COSTS:
            counts = [getattr(self, name), getattr(other, name)]
            sums[name] = None if None in counts else sum(counts)
        if self.timing and other.timing:
            times = {
                name: getattr(self.timing, name) + getattr(other.timing, name) for name in ("encode_ms", "decode_ms")
            }
            sums["timing"] = self.timing.model_copy(update=times)
        return Costs(macs_omit=sorted({*self.macs_omit, *other.macs_omit}), **sums)


class _Subscriptable(BaseModel):
    """Fields read as `value.name` or as `value["name"]`, like the JSON."""

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self, name)
        except AttributeError:
            raise KeyError(name) from None

    def __eq__(self, other: object) -> bool:
        """Compare all but the measured times and the content hashes, which differ between a file and an instance."""
        point_fields = {"timing": True, "content_hash": True}
        excluded: Any = point_fields | {"checksum": True, "points": {"__all__": point_fields}}
        return type(other) is type(self) and self.model_dump(exclude=excluded) == other.model_dump(exclude=excluded)


class Point(_Subscriptable):
    """One operating point. Its own field (`bits`, say) and each metric are fields under their names."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    intervals: dict[str, tuple[float, float]]
    parameters: int | None
    model_bytes: int | None = None
    encoder_macs: int | None
    decoder_macs: int | None
    macs_omit: list[str] = []
    timing: Timing | None = None
    options: dict[str, Any]
    weights_fingerprint: str | None
    content_hash: ContentHash | None = None
    """Of the codec. Records of schema versions 1 and 2 have none."""
    training: Training | None
    is_transferred: bool = False
    """Whether the weights were trained on another environment."""
    _per_sample: dict[str, np.ndarray] = PrivateAttr(default_factory=dict)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def per_sample(self) -> dict[str, np.ndarray]:
        """Each sample's quantities, such as linear "nmse". NaN marks a sample that one was not taken on."""
        return self._per_sample

    @property
    def costs(self) -> dict[str, Any]:
        """As a board's columns."""
        counts = {name: self[name] for name in _COUNTED_COSTS}
        times = {name: self.timing and getattr(self.timing, name) for name in Timing.model_fields}
        return counts | {"macs_omit": "; ".join(self.macs_omit) or None} | times

    @property
    def scores(self) -> dict[str, Any]:
        """The operating point, its cost and its metrics."""
        return dict(self.model_extra or {})


class Record(_Subscriptable):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    schema_version: Literal[1, 2, 3] = 1
    """New records have `SCHEMA_VERSION`. A default is no part of the checksum, so this one cannot change."""
    env: str
    codec: str
    description: str = ""
    source: Submission | None = None
    """Set by `submit`. A registered codec with its own weights needs none."""
    status: Literal["measured", "reference"]
    official: bool
    checked: bool = False
    """Whether it passed every check, as only `submit` and `leaderboard --rerun` have it do. No other is ranked."""
    unofficial_because: list[str]
    point_name: str
    ranked_by: str
    traits: dict[str, Any]
    """What a board says of the entrant, beside its scores."""
    points: list[Point] = Field(min_length=1)
    split: str
    samples: int
    draws_per_source: int
    data: dict[str, Any] | None
    environment: dict[str, Any] | None = None
    """Every field of an environment that is not a standard one."""
    env_fingerprint: str
    samples_fingerprint: str | None = None
    """Of the environment and the samples by their content, where files of the user's are behind them."""
    seed: int
    scorer_version: int
    commit: str | None
    versions: dict[str, str]
    device: str
    per_sample_fingerprint: str | None = None
    checksum: str | None = None
    """Of all the rest, as it was saved. It shows an edit, and is no signature."""
    _places: np.ndarray | None = PrivateAttr(default=None)
    _examples: dict[float | None, np.ndarray] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for point in self.points:
            needed = {self.point_name, self.ranked_by, *self.points[0].intervals}
            numbers = {name for name, value in point.scores.items() if isinstance(value, int | float)}
            metrics = needed - {self.point_name}
            if not (needed <= numbers and metrics <= set(point.intervals) and all(map(self.setting.metric, metrics))):
                raise ValueError("a point lacks one of its figures, or has a metric that this commbench does not know")
        return self

    @property
    def sample_set(self) -> str:
        """The same for records that scored the same samples."""
        return digest([self.samples_fingerprint or [self.env_fingerprint, self.data], self.split, self.samples])

    @property
    def env_label(self) -> str:
        """Its id, and what was changed."""
        return describe_environment(self.env, changed_fields(self.setting) if self.environment else {})

    @property
    def setting(self) -> Environment:
        """The environment that it was scored on."""
        return restore_environment(self.environment) if self.environment else standard_environment(self.env)

    @property
    def examples(self) -> dict[float | None, np.ndarray]:
        """If `evaluate` was asked for them: a few sources under None, and their reconstructions by point."""
        return self._examples

    @property
    def ranking_metric(self) -> Metric:
        return self.setting.metrics[0]

    @property
    def metrics(self) -> list[Metric]:
        return list(filter(None, map(self.setting.metric, self.points[0].intervals)))

    def at(self, point: float) -> Point:
        for candidate in self.points:
            if candidate[self.point_name] == point:
                return candidate
        raise CommbenchError(f"The record of {self.codec} has no point {self.point_name} = {point:g}.")

    def rows(self) -> list[dict[str, Any]]:
        """A flat row for each point, with exact figures. An unknown one is None."""
        rows = []
        for point in self.points:
            row = {self.point_name: point[self.point_name], "codec": self.codec, "status": self.standing, **self.traits}
            for metric in self.metrics:
                names = (metric.name, f"{metric.name}_low", f"{metric.name}_high")
                row |= zip(names, (point[metric.name], *point.intervals[metric.name]), strict=True)
            rows.append(row | point.scores | point.costs | _training_columns(point, self.ranking_metric))
        return rows

    @property
    def standing(self) -> str:
        return "unchecked" if self.status == "measured" and not self.checked else self.status

    def to_frame(self) -> "pd.DataFrame":
        """A row for each point, with a board's columns."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def to_json(self) -> str:
        values = self.model_dump(mode="json")
        values["points"] = [point.scores | rest for point, rest in zip(self.points, values["points"], strict=True)]
        return json.dumps(values, indent=1, allow_nan=False) + "\n"

    def content_hash(self) -> str:
        """Defaults are left out, so that a new field moves no hash."""
        return digest(self.model_dump(mode="json", exclude={"checksum"}, exclude_defaults=True))

    def was_edited(self) -> bool:
        metric = self.ranking_metric
        return self.checksum not in (None, self.content_hash()) or any(
            abs(metric.convert(point.per_sample[metric.quantity].mean(dtype=float)) - point[metric.name]) > 1e-5
            for point in self.points
            if point.per_sample
        )

    def sample_values(self) -> dict[str, np.ndarray]:
        """float32 [point, sample] for each metric's quantity. The ranking one is under "values"."""
        names = {metric.quantity: metric.quantity for metric in self.metrics} | {self.ranking_metric.quantity: "values"}
        return {
            name: np.stack([point.per_sample[quantity] for point in self.points]).astype(np.float32)
            for quantity, name in names.items()
            if quantity in self.points[0].per_sample or name == "values"
        }

    def set_sample_values(self, values: Mapping[str, np.ndarray]) -> None:
        for name, rows in values.items():
            for point, row in zip(self.points, rows, strict=False):
                point.per_sample[self.ranking_metric.quantity if name == "values" else name] = row

    def save(self, path: str | Path) -> None:
        """Write the record, and beside it the per-sample values."""
        path, values = Path(path), self.sample_values()
        stamps = {"schema_version": SCHEMA_VERSION, "per_sample_fingerprint": _fingerprint(values)}
        stamped = self.model_copy(update=stamps)
        stamped.checksum = stamped.content_hash()
        write_together({get_samples_path(path): safetensors.numpy.save(values), path: stamped.to_json().encode()})

    @classmethod
    def load(cls, path: str | Path) -> "Record":
        """Read a record, with its per-sample values if it was saved with them."""
        path = Path(path)
        try:
            record = validate(cls, json.loads(path.read_bytes()), path)
            if record.per_sample_fingerprint is None:
                return record
            # 0.1.0 replaced any suffix, not only .json.
            places = (get_samples_path(path), path.with_suffix(SAMPLES_SUFFIX))
            if (samples := next(filter(Path.exists, places), None)) is None:
                raise CommbenchError(f"{places[0]} is missing. Keep it beside {path.name}.")
            values = safetensors.numpy.load(samples.read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError, safetensors.SafetensorError, KeyError) as error:
            raise CommbenchError(f"{path} or its per-sample file is damaged ({error}). Score it again.") from error
        if _fingerprint(values) != record.per_sample_fingerprint:
            raise CommbenchError(f"{samples} does not belong to {path}. Score it again.")
        record.set_sample_values(values)
        return record


def _fingerprint(values: Mapping[str, np.ndarray]) -> str:
    return digest("".join(values[name].tobytes().hex() for name in sorted(values)))


def _training_columns(point: Point, metric: Metric) -> dict[str, Any]:
    """With what the weights that it started from had cost."""
    stages = point.training.stages if point.training else []
    trained_on = "; then ".join(f"{stage.env_label}: {stage.data}" for stage in stages if stage.samples)
    trained_on = "not recorded" if point.weights_fingerprint and not stages else trained_on
    converged = assess_convergence(point.training, metric) if point.training else "not shown"
    totals = {
        f"training_{name}": sum(getattr(stage, name) for stage in stages) if stages else None
        for name in ("steps", "samples", "minutes")
    }
    device = stages[-1].device if stages else None
    labels = {"trained_on": trained_on or None, "converged": converged if trained_on else None}
    return labels | totals | {"training_device": device}
