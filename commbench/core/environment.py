"""What every environment file holds."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from commbench.core.errors import CommbenchError
from commbench.core.metrics import BITS, Axis, Metric
from commbench.core.parsing import OneOrSeveral, Schema, digest

MAX_BITS = 1 << 24
MAX_SAMPLES = 10_000_000
_SIZES = ("train_samples", "validation_samples", "test_samples")
LABELS = ("id", "standard", "base", "arguments", "overridden")
_NOTES = ("description", "about", "default_codec", "weights_from", "test_fingerprint")
Bits = Annotated[int, Field(ge=1, le=MAX_BITS)]
SampleCount = Annotated[int, Field(ge=1, le=MAX_SAMPLES)]


class Environment(Schema):
    """A parsed environment file. The first five fields are set by the catalog, never by a file."""

    axis: ClassVar[Axis]
    """Of the operating points."""
    contested: ClassVar[tuple[Axis, ...]] = ()
    """Any other budgets, among what `Task.describe_codec` returns, that rows must share to be ranked together."""
    metrics: ClassVar[tuple[Metric, ...]]
    """All that its task may measure. The first ranks."""
    path_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that may name a file or folder, which is then relative to the environment file."""
    environment_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that name another environment, by its id or its file."""
    codec_fields: ClassVar[tuple[str, ...]] = ()
    weights_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that name a codec inside the link, and its weights."""
    entry_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that are an entry's choice, so that setting them leaves the environment the standard one."""
    incidental_fields: ClassVar[tuple[str, ...]] = ("seed", "bits", "snr_db", "test_draws", "image_size", *_SIZES)
    """Fields that say how much is drawn and where it is scored, and not what weights are good for."""

    id: str
    standard: bool
    """Whether this is a shipped file, unchanged."""
    base: str
    """The standard environment that it extends, whose shipped weights it borrows; else its own id."""
    arguments: tuple[str, ...]
    """The command-line arguments that name it."""
    overridden: tuple[str, ...] = ()
    """The fields that `--set` gave."""

    format: Literal[1] = 1
    task: str
    description: str = ""
    about: dict[str, str] = {}
    """For its board's page: a sentence or two under each of a few headings, such as Source, Link and Budget."""
    default_codec: str | None = None
    """Whose decoder reads the actions of its Gymnasium view, unless another is named."""
    weights_from: str | None = None
    """Whose weights serve a codec that is given one part of a sample at a time, such as a layer."""
    seed: int = Field(default=0, ge=0)
    test_fingerprint: tuple[float, ...] = ()

    @classmethod
    def inherited(cls, values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """What still applies of another environment's `values`, once `changes` are made."""
        return {key: value for key, value in values.items() if key in cls.model_fields or "task" not in changes}

    @classmethod
    def is_path(cls, key: str, text: str) -> bool:
        return text.lower().endswith(".toml") if key in cls.environment_fields else key in cls.path_fields

    def metric(self, name: str) -> Metric | None:
        """By its name, or by that of its quantity."""
        return next((metric for metric in self.metrics if name in (metric.name, metric.quantity)), None)

    @property
    def points(self) -> tuple[float, ...]:
        """The official operating points, ascending."""
        raise NotImplementedError

    def check_point(self, point: float) -> float:
        """`point` as records hold it, if it is a possible one."""
        return float(point)

    def describe_points(self) -> str:
        return f"{', '.join(f'{point:g}' for point in self.points)} {self.axis.unit}"

    @property
    def fields(self) -> dict[str, Any]:
        """What the file says, with its defaults, as JSON holds it."""
        return self.model_dump(mode="json", exclude={*LABELS, "format", *_NOTES})

    @property
    def paths(self) -> list[str]:
        """The fields that name a file or a folder of the user's."""
        return [key for key, text in self if isinstance(text, str) and self.is_path(key, text)]

    def digest(self, without: Iterable[str] = ()) -> str:
        """Defaults are left out, so a new field moves no hash."""
        labels = {*LABELS, *_NOTES, *without}
        return digest(self.model_dump(mode="json", exclude=labels, exclude_defaults=True))

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides a score."""
        return self.digest(self.entry_fields)


class BudgetEnvironment(Environment):
    """Its operating points are budgets in bits."""

    axis = BITS

    bits: Annotated[tuple[Bits, ...], OneOrSeveral] = Field(min_length=1)

    def check_point(self, point: float) -> int:
        if not 1 <= point <= MAX_BITS or point != int(point):
            raise CommbenchError(f"bits is {point}. It must be a whole number from 1 to {MAX_BITS:,}.")
        return int(point)

    @property
    def points(self) -> tuple[int, ...]:
        return tuple(sorted(set(self.bits)))
