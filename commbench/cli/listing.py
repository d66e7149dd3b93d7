"""`list`."""

from enum import StrEnum
from typing import Annotated

from typer import Argument


class Kind(StrEnum):
    envs = "envs"
    codecs = "codecs"


def show(kind: Annotated[Kind | None, Argument(help="By default, both.")] = None) -> None:
    """Show the environments, the codecs and any broken plug-in."""
    from commbench.core.catalog import load_standard_environments
    from commbench.core.console import print_table
    from commbench.harness.plugin_checks import find_plug_in_errors
    from commbench.harness.plugins import registered, registered_recipe

    if kind != Kind.codecs:
        environments = load_standard_environments().values()
        print_table(
            ["Environment", "Official points", "Description"],
            ([env.id, env.describe_points(), env.description] for env in environments),
        )
    if kind is None:
        print()
    if kind != Kind.envs:
        recipes = {name: registered_recipe(entry) for name, entry in registered().items()}
        print_table(
            ["Codec", "Boards", "Description"],
            ([name, ", ".join(recipe.envs), recipe.description] for name, recipe in recipes.items()),
        )
    for label, message in find_plug_in_errors().items():
        print(f"\nBroken {label}: {message}")
