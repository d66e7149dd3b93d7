"""The kinds of task and their standard environments. Cheap enough for `import commbench` to use."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, TypeVar

from commbench.core.errors import CommbenchError, unknown
from commbench.core.files import package_folder

_ENVIRONMENT_ID = re.compile(r"[a-z0-9][\w.-]*-v(0|[1-9][0-9]*)")
Item = TypeVar("Item")


class Registry(dict[str, Item]):
    """Registered items by name. A name that two packages register fails only its own lookup.

    Iteration and `get` skip such a name. `in` finds it, and indexing raises a `CommbenchError` with both origins.
    """

    def __init__(self, category: str, registrations: Iterable[tuple[str, str, Item]]) -> None:
        """Index the `registrations`, each a name, a description of its origin and an item."""
        self._category = category
        self._candidates: dict[str, dict[str, Item]] = {}
        for name, origin, item in registrations:
            self._candidates.setdefault(name, {}).setdefault(origin, item)
        for name in self.all_names:
            item, *other_items = self._candidates[name].values()
            if not other_items:
                self[name] = item

    @property
    def all_names(self) -> list[str]:
        """The sorted names, including those that are registered twice."""
        return sorted(self._candidates)

    def __contains__(self, name: object) -> bool:
        return name in self._candidates

    def __missing__(self, name: str) -> Item:
        origins = " and ".join(sorted(self._candidates[name]))
        raise CommbenchError(
            f"'{name}' is registered more than once among the {self._category}: {origins}. Uninstall or rename one."
        )


@contextmanager
def _report_import_errors(locator: str) -> Iterator[None]:
    """Turn whatever a plug-in's import raises into a `CommbenchError` that names the plug-in and the cause."""
    try:
        yield
    except CommbenchError:
        raise
    except (Exception, SystemExit) as error:
        raise CommbenchError(
            f"{locator} cannot be imported ({type(error).__name__}: {error}). Repair or uninstall its package."
        ) from error


@dataclass(frozen=True)
class TaskKind:
    """What a package registers under the entry-point group `commbench.tasks`, by the name that `task = ` gives.

    Each part is "module:Name" within `package`, and is imported when it is first needed. The package's folder holds
    `model.template`, which `commbench new` fills in, and may hold standard environments as `envs/NAME-v0.toml`.
    """

    package: str
    title: str
    schema: str
    """An `Environment`. Its module should not import torch, so that `list` and the boards stay quick."""
    task: str
    view: str
    """A `SingleEnv`."""
    vector_view: str
    """A `BatchedEnv`."""
    data_sets: tuple[str, ...] = ()
    """Each a `PublishedSet`, for `commbench data`."""

    def locator(self, part: str) -> str:
        return f"{self.package}.{part}"

    def load(self, part: Literal["schema", "task", "view", "vector_view"]) -> Any:
        return self.import_object(getattr(self, part))

    def import_object(self, name: str) -> Any:
        """Import "module:Name" within the package, or raise a `CommbenchError` with the cause."""
        with _report_import_errors(self.locator(name)):
            return resolve_name(self.locator(name))

    @property
    def folder(self) -> Path:
        with _report_import_errors(self.package):
            return package_folder(self.package)


@cache
def _installed() -> Any:
    return entry_points()


def plug_ins(group: str) -> Registry[EntryPoint]:
    """Return what the installed packages register under `commbench.GROUP`, by name."""
    entries = _installed().select(group=f"commbench.{group}")
    return Registry(group, ((entry.name, entry.value, entry) for entry in entries))


def load_entry_point(entry: EntryPoint) -> Any:
    """Import a plug-in, or raise a `CommbenchError` with the cause."""
    with _report_import_errors(entry.value):
        return entry.load()


def find_module_directory(module: str) -> Path:
    """Return the directory of a module's file. It imports the parent packages, but not the module."""
    with _report_import_errors(module):
        spec = find_spec(module)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"No module named {module!r}")
    return Path(spec.origin).parent


def task_kinds() -> dict[str, TaskKind]:
    """Return the kinds of task that can be loaded. `task_kind` raises the cause for any other."""
    kinds = {}
    for name in plug_ins("tasks"):
        with suppress(CommbenchError):
            kinds[name] = task_kind(name)
    return kinds


def task_kind(name: object) -> TaskKind:
    return _load_task_kind(str(name))


@cache
def _load_task_kind(name: str) -> TaskKind:
    entries = plug_ins("tasks")
    if name not in entries:
        raise unknown("task", name, entries, "A package of its own may have to be installed.")
    kind = load_entry_point(entries[name])
    if not isinstance(kind, TaskKind):
        raise CommbenchError(f"{entries[name].value} is of type {type(kind).__name__}. It must be a TaskKind.")
    return kind


def _find_environment_directories() -> set[Path]:
    directories = {package_folder("commbench.catalog")}
    for entry in _installed().select(group="commbench.tasks"):
        try:
            directories.add(task_kind(entry.name).folder / "envs")
        except CommbenchError:
            # A broken package keeps its ids, so that loading one raises the cause and not "Unknown environment".
            with suppress(CommbenchError):
                directories.add(find_module_directory(entry.module) / "envs")
    return directories


def normalize_id(name: str) -> str:
    """Return an environment's name or id in its standard spelling, such as cdl-8x2 for CDL_8×2."""
    return name.strip().lower().removeprefix("commbench/").replace("_", "-").replace("×", "x")


@cache
def standard_files() -> Registry[Path]:
    """Return the file of each versioned id."""
    registrations = []
    for directory in _find_environment_directories():
        for path in directory.glob("*"):
            env_id = normalize_id(path.stem)
            if path.suffix.lower() == ".toml" and _ENVIRONMENT_ID.fullmatch(env_id):
                registrations.append((env_id, str(path), path))
    return Registry("environments", registrations)


def unversioned(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


def newest_ids() -> dict[str, str]:
    """Name -> the id of its newest version."""
    by_version = sorted(standard_files().all_names, key=lambda env_id: int(env_id.rpartition("-v")[2]))
    return {unversioned(env_id): env_id for env_id in by_version}
