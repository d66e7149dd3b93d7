"""The records of the boards: the shipped ones, and those in a folder of the user's. Loads no torch."""

import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import filelock

from commbench.core.catalog import load_environment, standard_environment, standard_id
from commbench.core.environment import Environment
from commbench.core.errors import CommbenchError
from commbench.core.files import package_folder
from commbench.core.notices import say_once
from commbench.core.registry import newest_ids, standard_files
from commbench.harness.plugins import load_registered_recipe, registered
from commbench.harness.records import MAX_NAME, SCORER_VERSION, Record, Submission

_MAX_STEM = 200
_WINDOWS_DEVICES = {"con", "prn", "aux", "nul", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))}


def shipped_folder() -> Path:
    return package_folder("commbench.boards")


def board_ids(envs: Iterable[str] | None = None, folder: Path | None = None) -> list[str]:
    """Return the ids of `envs`. By default: the newest versions, and any earlier one on which `folder` has rows.

    The default skips an environment that cannot be loaded, and prints the cause.
    """
    if envs:
        return list(dict.fromkeys(map(standard_id, envs)))
    earlier = [env_id for env_id in standard_files() if folder and any((folder / "records" / env_id).glob("*.json"))]
    env_ids = []
    for env_id in dict.fromkeys([*newest_ids().values(), *earlier]):
        try:
            standard_environment(env_id)
        except CommbenchError as error:
            say_once(f"Skipping the environment '{env_id}': {error}")
        else:
            env_ids.append(env_id)
    return env_ids


def _stem(name: str) -> str:
    stem = quote(name, safe="+")
    hidden = stem.startswith(".") or stem.partition(".")[0].lower() in _WINDOWS_DEVICES
    return f"%{ord(stem[0]):02X}{stem[1:]}" if hidden else stem


def check_name(name: str) -> str:
    """Any one line of text can name a row."""
    name = unicodedata.normalize("NFC", name).strip()
    if not name.isprintable() or not 1 <= len(name) <= MAX_NAME or len(_stem(name)) > _MAX_STEM:
        raise CommbenchError(f"A name is one line of 1 to {MAX_NAME} characters, or fewer if they are not ASCII.")
    return name


def record_path(folder: Path, env_id: str, name: str) -> Path:
    return folder / "records" / env_id / f"{_stem(name)}.json"


def record_paths(env_id: str, folder: Path | None = None) -> dict[str, Path]:
    """Name -> file. A file's name, percent-encoded, is its name on the board, and `folder` replaces shipped ones."""
    folders = [root / "records" / env_id for root in (shipped_folder(), folder) if root]
    return {unquote(path.stem): path for root in folders for path in sorted(root.glob("[!.]*.json"))}


def read_record(path: Path, env_id: str) -> Record:
    """A record, if it may stand on that board."""
    record = Record.load(path)
    if not record.official:
        raise CommbenchError(f"{path} is unofficial ({record.unofficial_because[0]}). Remove it.")
    if (record.env_fingerprint, record.scorer_version) != (load_environment(env_id).fingerprint, SCORER_VERSION):
        raise CommbenchError(f"{path} is from another environment or scorer. Score it again with --rerun.")
    if record.was_edited():
        raise CommbenchError(f"{path} was edited after it was scored. Score it again with --rerun.")
    return record.model_copy(update={"codec": unquote(path.stem)})


def board_records(env_id: str, folder: Path | None = None) -> dict[str, Record]:
    return {name: read_record(path, env_id) for name, path in record_paths(env_id, folder).items()}


def entry_name(environment: Environment, codec: str, settings: Mapping[str, Any]) -> str:
    """Such as adjscc-serial+klt-144."""
    chosen = [
        key if value is True else str(value).rpartition(":")[2]
        for key, value in settings.items()
        if key not in environment.weights_fields
    ]
    return f"{codec}+{'-'.join(chosen)}" if chosen else codec


def entrants(env_id: str) -> dict[str, Submission]:
    """Return the rows that the registered codecs' recipes put on this board.

    It skips a codec whose recipe cannot be loaded, and prints the cause.
    """
    environment = load_environment(env_id)
    codecs = registered()
    submissions = {}
    for name in codecs.all_names:
        try:
            recipe = load_registered_recipe(codecs[name])
            entries = recipe.plan(environment).entries if recipe.lists(env_id) else ()
        except CommbenchError as error:
            say_once(f"Skipping the codec '{name}': {error}")
            continue
        for settings in entries:
            submissions[entry_name(environment, name, settings)] = Submission(codec=name, settings=settings)
    return submissions


def lock(folder: Path) -> filelock.BaseFileLock:
    """Held to change a folder's records or boards, and to read them for that."""
    if folder.is_file():
        raise CommbenchError(f"{folder} is a file. The boards need a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder.resolve() / ".lock", is_singleton=True)
