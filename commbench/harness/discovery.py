"""From a registered name, `file.py:Class` or `module:Class` to a codec class."""

import importlib.util
import sys
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from commbench.core.codec import Codec
from commbench.core.errors import CommbenchError, unknown
from commbench.core.parsing import digest
from commbench.core.projects import project_at
from commbench.core.recipe import Recipe, load_recipe
from commbench.core.running import codec_code
from commbench.harness.plugins import registered

_PACKAGE = "commbench_codec_"


@dataclass(frozen=True)
class FoundCodec:
    """A codec class, and where it came from."""

    name: str
    locator: str
    """What `--codec` takes to find it again."""
    codec: type[Codec]
    entry_module: ModuleType | None = None
    """The module that the locator names, which may import the class from another."""

    @property
    def folder(self) -> Path | None:
        """Where its `recipe.toml` and `weights/` are."""
        file = getattr(sys.modules.get(self.codec.__module__), "__file__", None)
        return Path(file).parent if file else None

    @property
    def recipe(self) -> Recipe:
        return load_recipe(self.folder)

    @property
    def portable_locator(self) -> str:
        """What finds it from another process and folder."""
        codec, module = self.codec, sys.modules[self.codec.__module__]
        if "<locals>" in codec.__qualname__ or module.__name__ == "__main__":
            raise CommbenchError(
                f"A fresh process cannot import {codec.__name__}. Define it at the top level of a file other "
                f"than the running script, and pass 'file.py:{codec.__name__}'."
            )
        by_path = module.__name__.startswith(_PACKAGE)
        return f"{module.__file__ if by_path else module.__name__}:{codec.__qualname__}"


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise CommbenchError(f"There is no codec file {path}.")
    root = path.parent
    while (root / "__init__.py").is_file() and (root.parent / "__init__.py").is_file():
        root = root.parent
    # The folder becomes a package of its own, so that relative imports work, and two files
    # called model.py, or an edited one, are not confused.
    package = f"{_PACKAGE}{digest([str(path), path.read_bytes().hex()])}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(root)]
    name = ".".join([package, *path.parent.relative_to(root).parts, path.stem.replace(".", "_")])
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            with codec_code(f"Importing {path}", project_at(path.parent, package)):
                spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_codec(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Codec)


def _import_codec(name: str, locator: str, class_path: str) -> FoundCodec:
    """Import `class_path`, which is file.py:Class or module:Class."""
    place, _, class_name = class_path.rpartition(":")
    if place.endswith(".py"):
        module = _import_file(Path(place).expanduser().resolve())
    else:
        with codec_code(f"Importing {place}", None):
            if str(Path.cwd()) not in sys.path:
                sys.path.append(str(Path.cwd()))
            module = import_module(place)
    codec = getattr(module, class_name, None)
    if codec is None:
        raise unknown(f"class in {place}:", class_name, (key for key, v in vars(module).items() if _is_codec(v)))
    if not _is_codec(codec):
        raise CommbenchError(f"{class_path} is not a codec. Derive it from commbench.CSICodec, for example.")
    return FoundCodec(name, locator, codec, module)


def find_codec(codec: str | type[Codec]) -> FoundCodec:
    entries = registered()
    if not isinstance(codec, str):
        if not _is_codec(codec):
            raise CommbenchError(f"{codec!r} is not a codec's name or a class derived from commbench.Codec.")
        locator = f"{codec.__module__}:{codec.__qualname__}"
        for name, entry in entries.items():
            if entry.value == locator:
                return FoundCodec(name, name, codec)
        return FoundCodec(codec.__name__, locator, codec)
    if codec in entries:
        return _import_codec(codec, codec, entries[codec].value)
    if codec.endswith(".py"):
        raise CommbenchError(f"Name the class too: {codec}:ClassName.")
    if ":" not in codec:
        raise unknown("codec", codec, entries, "Or give file.py:Class or module:Class.")
    found = _import_codec(codec.rpartition(":")[2], codec, codec)
    return replace(found, name=found.recipe.name or found.name)
