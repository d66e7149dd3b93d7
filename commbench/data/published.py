"""A published data set: fetched on first use or added from a user's copy, verified, and kept as arrays."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np

from commbench.core.console import say
from commbench.core.errors import CommbenchError, unknown
from commbench.core.files import home, make_in_home
from commbench.core.registry import Registry, TaskKind, plug_ins, task_kind
from commbench.data.checked_arrays import open_array, save_array


def pixel_digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()


@dataclass(frozen=True)
class PublishedSet:
    name: str
    title: str
    url: str
    files: Mapping[str, str]
    """The publisher's file names under `url`, with their checksums. Empty if users must fetch them by hand."""
    parts: tuple[str, ...]
    read: Callable[[Path], dict[str, np.ndarray]]
    """Each part from a user's copy or the downloaded folder. It raises unless the content is the published one."""

    @property
    def folder(self) -> Path:
        return home() / "data" / self.name

    @property
    def installed(self) -> bool:
        return all(self.has(part) for part in self.parts)

    def has(self, part: str) -> bool:
        return (self.folder / f"{part}.npy").is_file()

    def add(self, path: Path) -> None:
        if not path.exists():
            raise CommbenchError(f"There is no file or folder {path}.")
        parts = self.read(path)
        make_in_home(self.folder)
        for part, array in parts.items():
            save_array(self.folder / f"{part}.npy", array)

    def open(self, part: str) -> np.ndarray:
        """One part, mapped from the disk. It is fetched if it is absent or damaged."""
        path = self.folder / f"{part}.npy"
        with suppress(OSError, ValueError):
            return open_array(path)
        if not self.files:
            raise CommbenchError(
                f"The {part} part of {self.title} is {'damaged' if path.exists() else 'not installed'}. Fetch the "
                f"files that {self.url} links to, and run:\n  commbench data add {self.name} FOLDER"
            )
        make_in_home(self.folder)
        with filelock.FileLock(self.folder / "download.lock"):
            with suppress(OSError, ValueError):  # Another run may have fetched it while this one waited.
                return open_array(path)
            if path.exists():
                say(f"{path} is damaged.")
            self._fetch()
        return open_array(path)

    def _fetch(self) -> None:
        from commbench.data.download import download

        mirror = os.environ.get("COMMBENCH_MIRROR")
        url, downloads = f"{mirror.rstrip('/')}/" if mirror else self.url, self.folder / "downloads"
        say(f"Fetching {self.title} from {url}")
        try:
            for name, checksum in self.files.items():
                download(url + name, checksum, downloads / name)
        except CommbenchError as error:
            first, *others = self.files
            wanted = self.url + first + (f" to {others[-1]}" if others else "")
            raise CommbenchError(
                f"{self.title} is not installed, and {error} Fetch {wanted} on any machine, or use a copy "
                f"that you have, and run:\n  commbench data add {self.name} PATH"
            ) from error
        self.add(downloads)
        shutil.rmtree(downloads)


def load_data_sets(kind: TaskKind) -> list[PublishedSet]:
    """Import the data sets of a kind of task, or raise a `CommbenchError` with the cause."""
    return [kind.import_object(name) for name in kind.data_sets]


def _collect_data_sets() -> tuple[Registry[PublishedSet], list[str]]:
    """Return the data sets by name, and the error message of each task package that cannot be loaded."""
    data_sets = []
    errors = []
    for task_name in plug_ins("tasks").all_names:
        try:
            data_sets += load_data_sets(task_kind(task_name))
        except CommbenchError as error:
            errors.append(str(error))
    registrations = ((data_set.name, f"{data_set.title} from {data_set.url}", data_set) for data_set in data_sets)
    return Registry("data sets", registrations), errors


def published_sets() -> Registry[PublishedSet]:
    """Return the data sets by name, without those of broken packages."""
    return _collect_data_sets()[0]


def published_set(name: str) -> PublishedSet:
    """However its name is spelt, such as CIFAR-10."""
    data_sets, errors = _collect_data_sets()
    spelt = {re.sub(r"[\W_]", "", key): key for key in data_sets.all_names}
    if (key := re.sub(r"[\W_]", "", name.lower())) not in spelt:
        hint = f"It may belong to a broken task package: {' '.join(errors)}" if errors else ""
        raise unknown("data set", name, data_sets, hint)
    return data_sets[spelt[key]]
