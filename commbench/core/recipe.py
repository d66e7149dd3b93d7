"""`recipe.toml`, beside a codec's module: what the codec is, its boards, and how it is trained."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from commbench.core.environment import Environment, SampleCount
from commbench.core.errors import CommbenchError, unknown
from commbench.core.parsing import Schema, read_toml, validate
from commbench.core.registry import newest_ids, standard_files, unversioned

_BUDGETS = ("steps", "samples", "minutes")


class Plan(Schema):
    """How to train on one environment."""

    steps: int = Field(default=2_000, ge=1)
    samples: int | None = Field(default=None, ge=1)
    """Each model's budget in place of `steps`: the samples that it sees, counting repeats."""
    minutes: float | None = Field(default=None, gt=0)
    """The same in time, which depends on the machine."""
    train_samples: SampleCount | None = None
    """How many different samples a generated environment draws for training, in place of its own number."""
    half_run: bool = False
    """Whether to train again on half the budget, which shows whether the whole one has converged."""
    batch_size: int = Field(default=64, ge=1)
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    warmup: float = Field(default=0.03, ge=0, lt=1)
    """The share of the budget over which the rate rises. It then falls linearly to zero."""
    gradient_clip: float = Field(default=1.0, gt=0)
    bfloat16: bool = False
    """Mixed precision, where the hardware has it. Opt-in, as torch has no complex bfloat16."""
    cuda_graph: bool = False
    """Whether a GPU records one step and replays it. Opt-in, as the loss's Python code then no longer runs."""
    compile: tuple[str, ...] = ()
    """Submodules that a GPU compiles, in a run of at least 1,000 steps or five minutes. Their inputs keep one shape."""
    compile_on_cpu: bool = False
    """Whether a CPU compiles them too. It takes a C++ compiler."""
    weights_dtype: Literal["float16", "float32"] = "float32"
    options: dict[str, Any] = {}
    """Keyword arguments of the codec's constructor."""
    bits: tuple[int, ...] = ()
    """The budgets that it ships weights for, if they are not the official ones that it supports."""
    entries: tuple[dict[str, Any], ...] = ({},)
    """A row for each of these choices of the environment's entry fields, such as its feedback codec."""
    weights_url: str | None = None
    """Where its weights are, as URL#sha256=HASH, if they are not in `weights/`."""
    start_from: str | None = None
    """An environment whose weights initialise the training."""
    weights_from: str | None = None
    """An environment whose weights serve this one as they are."""


class Recipe(Schema):
    format: Literal[1] = 1
    name: str | None = None
    """What to call a codec that is not registered. By default, its class's name."""
    description: str = ""
    citation: str = ""
    """Authors, title and year of the paper that it is from."""
    link: str = Field(default="", pattern=r"^(https?://.+)?$")
    differences: str = ""
    """How it differs from that paper."""
    classical: bool = False
    """Whether it is a standard's or a textbook's method, which learned codecs should beat."""
    training: dict[str, Any] = {}
    envs: dict[str, dict[str, Any]] = {}
    """The boards that the codec is on, each with its changes to `training`."""
    training_on: dict[str, dict[str, Any]] = {}
    """Changes to `training` for environments whose boards it is not on."""

    @model_validator(mode="after")
    def _no_table_overrides_another(self) -> Self:
        seen: dict[str, str] = {}
        for kind in ("envs", "training_on"):
            for name in getattr(self, kind):
                if (first := seen.setdefault(_plain(name), f"[{kind}.{name}]")) != f"[{kind}.{name}]":
                    raise ValueError(f"{first} and [{kind}.{name}] are for one environment. Make them one table")
        return self

    def lists(self, env_id: str) -> bool:
        """Whether it is on that board. A name without a version stands for the newest."""
        names = {_plain(env_id), *([_plain(unversioned(env_id))] if env_id in newest_ids().values() else [])}
        return any(_plain(name) in names for name in self.envs)

    def plan(self, environment: Environment) -> Plan:
        """From the table of the user's file, of the standard environment's id, or of its name: the first there is."""
        own = [_plain(name) for name in (environment.id, environment.base, unversioned(environment.base))]
        plans = self._parse_tables(own)
        return next(plans[name] for name in (*own, "") if name in plans)

    def check_tables(self) -> None:
        """Raise a `CommbenchError` if a table names an unknown environment or holds an invalid setting."""
        self._parse_tables([])

    def _parse_tables(self, extra_names: list[str]) -> dict[str, Plan]:
        """Return each table's plan by its normalized name, and that of [training] under the empty name."""
        known_names = {*extra_names, *map(_plain, [*standard_files().all_names, *newest_ids()])}
        plans = {"": self._merged({}, "[training]")}
        for name, table in (self.training_on | self.envs).items():
            if _plain(name) not in known_names and not name.lower().endswith(".toml"):
                hint = f'A table for a file of your own is named as in [training_on."{name}.toml"].'
                raise unknown("environment in recipe.toml:", name, newest_ids(), hint)
            plans[_plain(name)] = self._merged(table, f"the table of {name}")
        return plans

    def _merged(self, changes: dict[str, Any], place: str) -> Plan:
        budget = set(_BUDGETS) & set(changes)
        values = {key: value for key, value in self.training.items() if not budget or key not in _BUDGETS} | changes
        if len(given := [key for key in _BUDGETS if key in values]) > 1:
            raise CommbenchError(f"recipe.toml, {place}: {' and '.join(given)} are each a budget. Keep one.")
        return validate(Plan, values, f"recipe.toml, {place}")


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower().removesuffix(".toml").replace("×", "x")))


def find_recipe_file(directory: Path) -> Path | None:
    """Return the directory's `recipe.toml`, in any letter case, so that it is found on every file system."""
    paths = sorted(path for path in directory.glob("*") if path.name.lower() == "recipe.toml" and path.is_file())
    if len(paths) > 1:
        raise CommbenchError(f"{directory} has both {paths[0].name} and {paths[1].name}. Keep one recipe.")
    return paths[0] if paths else None


def load_recipe(folder: Path | None) -> Recipe:
    """The recipe in a codec's folder, or the defaults if it has none."""
    path = find_recipe_file(folder) if folder else None
    if path is None:
        return Recipe()
    return validate(Recipe, read_toml(path), path)
