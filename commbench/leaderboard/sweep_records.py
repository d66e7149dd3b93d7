"""The record files of a sweep: their names, and whether a stored one is still current."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from commbench.core.catalog import load_environment
from commbench.core.environment import Environment
from commbench.core.errors import CommbenchError
from commbench.core.file_hashes import hash_if_present
from commbench.core.parsing import digest
from commbench.core.provenance import ContentHash
from commbench.harness.plugins import registered
from commbench.harness.records import SCORER_VERSION, Record, Submission


@dataclass(frozen=True)
class Scenario:
    """An environment with its settings and data: one column of a sweep."""

    labels: Mapping[str, Any]
    """Its columns in the CSV."""
    env: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    data: str | None = None

    @property
    def task_arguments(self) -> dict[str, Any]:
        return {"env": self.env, "settings": self.settings, "data": self.data}


def _describe_link_codec(locator: str) -> list[str | None]:
    """Hash the code, the recipe and the shipped weights of a codec inside the link, such as a feedback codec."""
    if locator not in registered() and ":" not in locator:  # Such as "none" and "perfect".
        return []
    from commbench.harness.discovery import find_codec
    from commbench.harness.source_files import compute_source_hash

    with redirect_stdout(sys.stderr):
        entry = find_codec(locator)
    weights_hash = hash_if_present(entry.folder and entry.folder / "weights")
    return [compute_source_hash(entry.codec, entry.entry_module), weights_hash, entry.recipe.model_dump_json()]


def _describe_environment(environment: Environment) -> list[Any]:
    """Return an environment's hash, with the content of every file and codec that its fields name."""
    description: list[Any] = [environment.base, environment.digest()]
    for name in environment.environment_fields:
        description.append(_describe_environment(load_environment(getattr(environment, name))))
    for name in (*environment.paths, *environment.weights_fields):
        description.append(hash_if_present(getattr(environment, name)))
    for name in environment.codec_fields:
        description.append(_describe_link_codec(getattr(environment, name)))
    return description


def compute_scenario_hash(scenario: Scenario) -> str:
    """Hash everything in a scenario that decides a score."""
    environment = load_environment(scenario.env, scenario.settings)
    return digest([_describe_environment(environment), hash_if_present(scenario.data)])


def compute_entry_hash(entry: Submission) -> str:
    """Hash an entry's arguments and, for a codec that is given by its file, the Python files beside that.

    Those files cover code that is reached without an import statement, as through a configuration file.
    """
    codec_file = Path(entry.codec.rpartition(":")[0])
    sibling_files = sorted(codec_file.parent.glob("*.py")) if codec_file.suffix == ".py" else []
    return digest([entry.model_dump(mode="json"), [hash_if_present(file) for file in sibling_files]])


def get_record_path(output_directory: Path, entry_hash: str, scenario_hash: str, arguments: Mapping[str, Any]) -> Path:
    """Return the file of one entry's record in one scenario. The codec's content hash is in the record itself."""
    name = digest([entry_hash, scenario_hash, arguments, SCORER_VERSION])
    return output_directory.resolve() / "records" / f"{name}.json"


class RecordValidator:
    """Compares the content hashes in one entry's stored records with those of the codec as it loads now."""

    def __init__(self, entry: Submission, arguments: Mapping[str, Any]) -> None:
        self._entry = entry
        self._arguments = arguments
        self._confirmed: set[tuple[Any, ...]] = set()

    def is_current(self, scenario: Scenario, path: Path) -> bool:
        """Return whether `path` holds a whole record of the codec's present content."""
        try:
            record = Record.load(path)
            stored_hashes = {run[record.point_name]: run.content_hash for run in record.points}
            if not all(content_hash and content_hash.source for content_hash in stored_hashes.values()):
                return False
            # Scenarios of one environment use the same recipe and weights, so one load confirms them all.
            key = (scenario.env, *stored_hashes.items())
            if key not in self._confirmed and stored_hashes == self._compute_hashes(scenario):
                self._confirmed.add(key)
        except (CommbenchError, OSError):  # Scoring the case again reports the cause.
            return False
        return key in self._confirmed and not record.was_edited()

    def _compute_hashes(self, scenario: Scenario) -> dict[float, ContentHash | None]:
        from commbench.harness.loading import Loader, requested_points
        from commbench.harness.tasks import load_task

        with redirect_stdout(sys.stderr):  # What a codec prints must not end up in the table.
            task = load_task(**scenario.task_arguments)
            loader = Loader(self._entry.codec, task, self._entry.weights, self._entry.options, transfer=True)
            points = requested_points(task, bits=self._arguments.get("bits"), snr_db=self._arguments.get("snr_db"))
            codecs = loader.by_point(points)
        return {point: codec.provenance.content_hash for point, codec in codecs.items() if codec.provenance}
