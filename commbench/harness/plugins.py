"""Codecs that packages register under the `commbench.codecs` entry-point group. Loads no torch."""

from contextlib import suppress
from importlib.metadata import EntryPoint

from commbench.core.errors import CommbenchError
from commbench.core.recipe import Recipe, load_recipe
from commbench.core.registry import Registry, find_module_directory, plug_ins


def registered() -> Registry[EntryPoint]:
    return plug_ins("codecs")


def load_registered_recipe(entry: EntryPoint) -> Recipe:
    """Load a registered codec's recipe, or raise a `CommbenchError` if it or the codec's package is broken."""
    return load_recipe(find_module_directory(entry.module))


def registered_recipe(entry: EntryPoint) -> Recipe:
    """Return a registered codec's recipe, or an empty one if it is broken, for callers that survey every codec."""
    with suppress(CommbenchError):
        return load_registered_recipe(entry)
    return Recipe()
