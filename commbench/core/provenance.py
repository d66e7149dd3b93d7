"""Where a codec and its weights came from. Loads no torch."""

from typing import Any

from pydantic import Field

from commbench.core.catalog import changed_fields, describe_environment
from commbench.core.environment import Environment
from commbench.core.parsing import Schema
from commbench.core.registry import standard_files

# How `Training.data` ends for an environment's own samples. Stored weights hold these strings.
_STANDARD_DATA = ("none", " of the training split", " of cifar10")


class TrainedEnvironment(Schema):
    """An environment by its content."""

    base: str | None
    """The standard one that it extends."""
    changes: dict[str, Any]
    fingerprint: str

    @classmethod
    def of(cls, environment: Environment) -> "TrainedEnvironment":
        base = environment.base if environment.base in standard_files() else None
        return cls(base=base, changes=changed_fields(environment), fingerprint=environment.digest(environment.paths))


class Training(Schema):
    """The data and the budget behind a set of weights. Files from before 0.3 lack what has a default."""

    env: str
    data: str
    """This and `env` are labels. `environment` and `data_fingerprint` are what is compared."""
    steps: int
    samples: int
    """Samples seen, counting repeats."""
    minutes: float
    device: str
    seed: int
    finished: bool
    started_from: "Training | None" = None
    environment: TrainedEnvironment | None = None
    data_fingerprint: str | None = None
    settings: dict[str, Any] | None = None
    """The budget, and the optimiser's settings."""
    validation: float | None = None
    half_run_validation: float | None = None
    """The validation score of the same run on half the budget."""
    initial_validation: float | None = None
    """The validation score before the first step. It is taken only for a recipe with a half run."""
    source_hash: str | None = None
    """Of the codec's source files at the time of training."""
    options_hash: str | None = None
    """Of the codec's class name and options, which a fine-tune may change."""
    initial_weights_hash: str | None = None
    """Of the weights file that a fine-tune started from."""

    @property
    def stages(self) -> list["Training"]:
        """This run and those that it was fine-tuned from, the earliest first."""
        return [*(self.started_from.stages if self.started_from else []), self]

    @property
    def has_gradient_steps(self) -> bool:
        """Whether the trainer minimized a loss. A fit has no `settings`, and its `steps` are its environment's."""
        return self.steps > 0 and self.settings != {}

    @property
    def is_on_user_data(self) -> bool:
        return not self.data.endswith(_STANDARD_DATA)

    @property
    def base(self) -> str | None:
        return self.environment.base if self.environment else self.env if self.env in standard_files() else None

    @property
    def env_label(self) -> str:
        """What was drawn. How much of it is in `data`."""
        changes = self.environment.changes if self.environment else {}
        return describe_environment(
            self.env, {k: v for k, v in changes.items() if k not in Environment.incidental_fields}
        )

    def suits(self, environment: Environment) -> bool:
        """Whether `environment` is the one that was trained on, or that one changed by `--set`."""
        now = TrainedEnvironment.of(environment)
        if self.environment is None:  # Of a user's file, only the name was kept.
            return self.base in (None, now.base)
        free = {
            *environment.incidental_fields,
            *environment.path_fields,
            *environment.environment_fields,
            *environment.entry_fields,
        }
        kept = {key: value for key, value in self.environment.changes.items() if key not in free}
        return self.base == now.base and all(
            key in environment.overridden or environment.fields.get(key) == value for key, value in kept.items()
        )


class WeightsNotes(Schema):
    codec_class: str
    options: dict[str, Any]
    training: Training | None
    """None from a loop of the user's own."""
    modalities: tuple[str, ...] | None = None
    scale: float | None = None
    """What the training file's channels were multiplied by, if their relative gains were kept."""
    ports: str | None = None
    """The port order in which the training file was read, slowest index first. None without a file of channels."""
    complex_names: tuple[str, ...] = ()
    has_missing_sketches: bool = False
    """Whether it was fine-tuned from weights whose sketches were lost, so that a leak cannot be ruled out."""
    sketches: bytes = Field(default=b"", exclude=True)
    """Of the user's own samples that it has met. They are stored as a tensor."""


class ContentHash(Schema):
    """A codec by its content. Two codecs with equal hashes compute the same."""

    source: str | None
    """Of its source files. None if it has none, as in an interactive session."""
    options: str
    """Of its options, with the content of those that are paths."""
    weights: str
    """Of its weights files and its state dict."""


class Provenance(Schema):
    name: str
    base: str | None = None
    """The environment that it was loaded for."""
    options: dict[str, Any] = {}
    notes: WeightsNotes | None = None
    weights_fingerprint: str | None = None
    content_hash: ContentHash | None = None
    is_transferred: bool = False
    """Whether the weights were trained on another environment, and only `transfer` allowed them."""

    @property
    def training(self) -> Training | None:
        return self.notes.training if self.notes else None
