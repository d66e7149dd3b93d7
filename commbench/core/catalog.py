"""From an id or a user's TOML file to a parsed environment."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from commbench.core.environment import LABELS, Environment
from commbench.core.errors import CommbenchError, unknown
from commbench.core.parsing import read_toml, validate
from commbench.core.registry import newest_ids, normalize_id, standard_files, task_kind

# Keys that describe an environment file itself, and so are not suggested for --set.
_FILE_KEYS = ("about", "format", "test_fingerprint")


def standard_id(name: str) -> str:
    """The versioned id that `name` stands for."""
    name = normalize_id(name)
    env_id = newest_ids().get(name, name)
    if env_id not in standard_files():
        raise unknown("environment", name, newest_ids(), "Or give the path of a .toml file.")
    return env_id


def _overlay(values: dict[str, Any], changes: Mapping[str, Any], file: Path | None) -> dict[str, Any]:
    """`changes` are from a file, or else from `--set`."""
    for key in LABELS:
        if key in changes:
            raise CommbenchError(f"{file or '--set'}: '{key}' cannot be set. A file's name is its id.")
    schema = task_kind(task).load("schema") if (task := changes.get("task", values.get("task"))) else Environment
    if file is None and set(changes) <= set(schema.entry_fields):
        return values | dict(changes)
    values = {**schema.inherited(values, changes), "standard": False, "test_fingerprint": (), **changes}
    for key, value in changes.items():
        if schema.is_path(key, str(value)):
            values[key] = str(((file.parent if file else Path()) / Path(str(value)).expanduser()).resolve())
    return values


def _read(name: str | Path, visited: tuple[Path, ...] = ()) -> dict[str, Any]:
    if not str(name).lower().endswith(".toml"):
        env_id = standard_id(str(name))
        return {**read_toml(standard_files()[env_id]), "id": env_id, "standard": True, "base": env_id}
    path = ((visited[-1].parent if visited else Path()) / Path(name).expanduser()).resolve()
    if path in visited:
        raise CommbenchError(f"{path} extends itself.")
    if not path.is_file():
        raise CommbenchError(f"There is no environment file {path}.")
    own = read_toml(path)
    inherited = _read(str(own.pop("extends")), (*visited, path)) if "extends" in own else {"base": path.stem}
    return _overlay(inherited, own, path) | {"id": path.stem}


def load_environment(name: str | Path, settings: Mapping[str, Any] | None = None) -> Environment:
    """Parse a standard environment or a TOML file, with `settings` laid over it."""
    values = _read(name)
    if settings:
        values = _overlay(values, settings, None)
    changes = [part for key, value in (settings or {}).items() for part in ("--set", f"{key}={value}")]
    values["arguments"] = ("--env", str(name), *changes)
    values["overridden"] = tuple(settings or ())
    if "task" not in values:
        raise CommbenchError(f'{name} names no task. Start it with a line such as extends = "cdl-8x2".')
    return restore_environment(values, name)


def restore_environment(values: Mapping[str, Any], name: str | Path = "A stored environment") -> Environment:
    schema: type[Environment] = task_kind(values["task"]).load("schema")
    known_keys = set(schema.model_fields) - set(LABELS)
    if not set(values.get("overridden", ())) <= known_keys:
        known_keys -= set(_FILE_KEYS)
    return validate(schema, values, name, known_keys)


@cache
def standard_environment(name: str) -> Environment:
    return load_environment(standard_id(name))


def load_standard_environments() -> dict[str, Environment]:
    """Return the standard environments by id, without those of broken packages, which `commbench list` reports."""
    environments = {}
    for env_id in standard_files():
        with suppress(CommbenchError):
            environments[env_id] = standard_environment(env_id)
    return environments


def changed_fields(environment: Environment) -> dict[str, Any]:
    """How it differs from the standard one that it extends, or else every field. A path is cut to its name."""
    base = standard_environment(environment.base).fields if environment.base in standard_files() else {}
    changed = {key: value for key, value in environment.fields.items() if base.get(key) != value}
    return changed | {key: Path(changed[key]).name for key in environment.paths if key in changed}


def describe_environment(env_id: str, changes: Mapping[str, Any]) -> str:
    """Such as "uma-32x4-v1 with model = umi". Fields that a change only made meaningless are not named."""
    shown = {key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in changes.items()}
    listed = ", ".join(f"{key} = {value}" for key, value in shown.items() if value not in (None, []))
    return f"{env_id} with {listed}" if listed and env_id in standard_files() else env_id
