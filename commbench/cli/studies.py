"""`study`. A study is a plug-in: a function with a command's options, which yields the paths that it writes."""

import functools
from typing import Any

import typer
from typer.core import TyperGroup

from commbench.cli.options import StrictCommand
from commbench.core.errors import CommbenchError, unknown
from commbench.core.registry import load_entry_point, plug_ins


class _Studies(TyperGroup):
    """Imports only the study that is named."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Studies"):
            formatter.write_text(", ".join(plug_ins("studies").all_names))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in plug_ins("studies"):
            raise unknown("study", cmd_name, plug_ins("studies"))
        study = load_entry_point(plug_ins("studies")[cmd_name])
        single = typer.Typer(add_completion=False, rich_markup_mode=None)

        @single.command(cmd_name, cls=StrictCommand)
        @functools.wraps(study)
        def run(**options: Any) -> None:
            if options["out"].is_file():
                raise CommbenchError(f"{options['out']} is a file. --out takes a folder.")
            print(*study(**options), sep="\n")

        return typer.main.get_command(single)


app = typer.Typer(cls=_Studies, no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def _study() -> None:
    """Redraw a paper's figures from our measurements, or run a study of our own."""
