"""Keeps apart the modules of codecs that are given by file.

Research code imports its neighbours by bare names, such as `models`, and Python has one table of those for a
process. So one project at a time is active: its folders lead `sys.path`, and the others' modules are put aside.
"""

import site
import sys
import sysconfig
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

Modules = dict[str, ModuleType]


@cache
def _installed() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders]


def is_installed(path: Path) -> bool:
    """Return whether a path belongs to the standard library or to an installed distribution."""
    return any(map(path.resolve().is_relative_to, _installed()))


def _root(name: str, module: ModuleType) -> Path | None:
    """The folder from which a top-level module of a user's was imported."""
    if "." in name or name.startswith(("commbench", "__")) or (spec := getattr(module, "__spec__", None)) is None:
        return None
    # A namespace package's locations follow sys.path, so the list that it last computed is taken.
    locations = getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations)
    place = next(iter(locations or ()), spec.origin if spec.has_location else None)
    root = Path(place).resolve().parent if place else None
    return None if root is None or is_installed(root) else root


def _take(tops: set[str]) -> Modules:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}


class Project:
    def __init__(self, folder: Path) -> None:
        self._folder, self._front, self._back = folder, [str(folder)], list[str]()
        self._modules: Modules = {}
        self._displaced: Modules = {}
        self._outer_names: set[str] = set()

    def enter(self) -> None:
        own = {name.partition(".")[0] for name in self._modules}
        rivals = {
            name
            for name, module in list(sys.modules.items())
            if name in own or (_root(name, module) not in (None, self._folder) and self._has(name))
        }
        self._displaced = _take(rivals)
        self._outer_names = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path[:] = [*self._front, *sys.path, *self._back]

    def note_path(self, before: list[str]) -> None:
        """Folders that the project's own code has added to `sys.path` go with the project."""
        for place, entry in enumerate(sys.path):
            if entry not in before and entry not in self._front + self._back:
                self._front, self._back = (
                    (self._front, [*self._back, entry]) if place >= len(before) else ([entry, *self._front], self._back)
                )

    def leave(self) -> None:
        roots = {Path(entry).resolve() for entry in self._front + self._back}
        new = set(sys.modules) - self._outer_names
        self._modules = _take({name for name in new if _root(name, sys.modules[name]) in roots})
        sys.modules.update(self._displaced)
        for entry in self._front + self._back:
            if entry in sys.path:
                sys.path.remove(entry)

    def _has(self, name: str) -> bool:
        spec = PathFinder.find_spec(name, self._front)
        return spec is not None and (spec.has_location or any((self._folder / name).glob("*.py")))


_by_folder: dict[Path, Project] = {}
_by_package: dict[str, Project] = {}
_active: Project | None = None


def project_at(folder: Path, package: str) -> Project:
    """The project of a folder, one of whose files is imported under `package`."""
    return _by_package.setdefault(package, _by_folder.setdefault(folder, Project(folder)))


def project_of(codec: object) -> Project | None:
    """None for a codec that was imported in the ordinary way."""
    kind = codec if isinstance(codec, type) else type(codec)
    return next(filter(None, (_by_package.get(parent.__module__.partition(".")[0]) for parent in kind.__mro__)), None)


def get_module_project(module: ModuleType) -> Project | None:
    """Return the project of a module that was imported by its file, or None for any other."""
    return _by_package.get(module.__name__.partition(".")[0])


def activate(project: Project | None) -> Project | None:
    """Returns the one that was active."""
    global _active
    before = _active
    if project is not before:
        if before:
            before.leave()
        if project:
            project.enter()
        _active = project
    return before
