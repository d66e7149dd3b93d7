"""The source files behind a codec class, found by following its import statements.

The statements are read and not run. An import inside a function therefore counts, and the result does not depend on
which other modules the process has imported.
"""

import ast
import hashlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from commbench.core.codec import Codec
from commbench.core.file_hashes import get_file_state, iterate_files
from commbench.core.parsing import digest
from commbench.core.projects import get_module_project, is_installed
from commbench.core.running import codec_code

_LIBRARY_PACKAGE = "commbench"
_DYNAMIC_IMPORT_FUNCTIONS = {"import_module", "__import__", "spec_from_file_location", "run_path", "run_module"}


@dataclass(frozen=True)
class _Import:
    level: int
    """The number of leading dots: 0 for an absolute import."""
    name_parts: tuple[str, ...]
    """The dotted name. Its last part may be an attribute and not a module."""


@dataclass(frozen=True)
class _SourceFile:
    content_hash: str
    imports: frozenset[_Import]
    has_dynamic_import: bool


def _iterate_imports(tree: ast.AST) -> Iterator[_Import]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield _Import(0, tuple(alias.name.split(".")))
        elif isinstance(node, ast.ImportFrom):
            module_parts = node.module.split(".") if node.module else []
            for alias in node.names:
                yield _Import(node.level, (*module_parts, alias.name))


def _has_dynamic_import(tree: ast.AST) -> bool:
    callees = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = {callee.id for callee in callees if isinstance(callee, ast.Name)}
    names |= {callee.attr for callee in callees if isinstance(callee, ast.Attribute)}
    return bool(names & _DYNAMIC_IMPORT_FUNCTIONS)


@lru_cache(maxsize=4_096)
def _read_source_file(path: Path, _file_state: tuple[int, ...]) -> _SourceFile:
    # Git may check a file out with Windows line ends.
    content = path.read_bytes().replace(b"\r\n", b"\n")
    content_hash = hashlib.sha256(content).hexdigest()
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # A compiled extension, or a broken module that is never imported.
        return _SourceFile(content_hash, frozenset(), False)
    return _SourceFile(content_hash, frozenset(_iterate_imports(tree)), _has_dynamic_import(tree))


def _iterate_module_files(directories: Sequence[Path], name_parts: Sequence[str]) -> Iterator[Path]:
    """Yield the files that importing `name_parts` from the package in `directories` runs, the package's own first."""
    for directory in directories:
        candidates = [directory / "__init__.py"]
        if name_parts:
            candidates += [directory / f"{name_parts[0]}{suffix}" for suffix in all_suffixes()]
        yield from filter(Path.is_file, candidates)
        if name_parts and (directory / name_parts[0]).is_dir():
            yield from _iterate_module_files([directory / name_parts[0]], name_parts[1:])


@lru_cache(maxsize=4_096)
def _is_in_distribution(path: Path) -> bool:
    """Return whether a path is installed, in site-packages or in a directory such as `pip install --target` makes."""
    import_roots = [Path(entry).resolve() for entry in sys.path if entry]
    containing_roots = [root for root in import_roots if path.resolve().is_relative_to(root)]
    return is_installed(path) or any(any(root.glob("*.dist-info")) for root in containing_roots)


def _resolve_import(statement: _Import, importer: Path, codec_package: str) -> list[Path]:
    """Return the files that an import runs, except those of installed distributions other than the codec's."""
    if statement.level:
        package_directories = importer.parents[statement.level - 1 : statement.level]
        return list(_iterate_module_files(package_directories, statement.name_parts))
    package, *submodule_parts = statement.name_parts
    if package in (_LIBRARY_PACKAGE, "__main__"):
        return []
    try:
        spec = find_spec(package)
    except ValueError:  # The module was created at run time, and has no file.
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations is not None:
        directories = [Path(location) for location in spec.submodule_search_locations]
        directories = [path for path in directories if package == codec_package or not _is_in_distribution(path)]
        return list(_iterate_module_files(directories, submodule_parts))
    if spec.has_location and spec.origin and not _is_in_distribution(Path(spec.origin)):
        return [Path(spec.origin)]
    return []


def _get_source_file(module: ModuleType | None) -> Path | None:
    file_name = getattr(module, "__file__", None)
    return Path(file_name).resolve() if file_name and Path(file_name).is_file() else None


def _find_attribute_files(codec: Codec) -> set[Path]:
    """Return the user's files that define the types of a codec's submodules and attributes, such as unpickled ones."""
    values = [value for module in codec.modules() for value in (module, *vars(module).values())]
    files = set()
    for module_name in {type(value).__module__ for value in values}:
        module = sys.modules.get(module_name)
        path = _get_source_file(module)
        if path and module_name.partition(".")[0] != _LIBRARY_PACKAGE and not _is_in_distribution(path):
            files.add(path)
    return files


def _follow_imports(roots: set[Path], codec_file: Path, codec_package: str) -> dict[Path, _SourceFile]:
    source_files: dict[Path, _SourceFile] = {}
    pending = list(roots)
    while pending:
        path = pending.pop().resolve()
        if path in source_files:
            continue
        source_file = _read_source_file(path, get_file_state(path))
        source_files[path] = source_file
        for statement in source_file.imports:
            pending += _resolve_import(statement, path, codec_package)
        if source_file.has_dynamic_import:
            for directory in {codec_file.parent, path.parent}:
                pending += [file for file in iterate_files(directory) if file.suffix == ".py"]
    return source_files


def compute_source_hash(codec: Codec | type[Codec], entry_module: ModuleType | None = None) -> str | None:
    """Hash the files that define a codec, and every file that they import outside installed distributions.

    The codec's own package counts even if it is installed. If any of the files imports a module by a computed name,
    all Python files below the codec's directory and below that file's directory count.

    Args:
        codec: A class, or an instance, whose submodules' classes then count too.
        entry_module: The module that the codec's locator names. It may import the class from another.

    Returns:
        The hash, or None if the class has no source file, as in an interactive session.
    """
    codec_class = codec if isinstance(codec, type) else type(codec)
    project = get_module_project(entry_module) if entry_module else None
    with codec_code("Hashing the source files", project or codec_class):  # It makes the project's modules importable.
        codec_file = _get_source_file(sys.modules.get(codec_class.__module__))
        if codec_file is None:
            return None
        roots = {codec_file, _get_source_file(entry_module) or codec_file}
        if isinstance(codec, Codec):
            roots |= _find_attribute_files(codec)
        source_files = _follow_imports(roots, codec_file, codec_class.__module__.partition(".")[0])
    return digest(sorted((path.name, source_file.content_hash) for path, source_file in source_files.items()))
