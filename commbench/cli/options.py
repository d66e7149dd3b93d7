"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from commbench.core.errors import CommbenchError

if TYPE_CHECKING:
    from commbench.core.task import Task

CodecName = Annotated[str, Option("--codec", help="A registered name, file.py:Class or module:Class.")]
EnvName = Annotated[str, Option("--env", help="An environment's id, or a TOML file.")]
Bits = Annotated[list[int] | None, Option("--bits", help="A feedback budget. Repeat it for several.")]
SnrDb = Annotated[list[float] | None, Option("--snr-db", help="An SNR in dB. Repeat it for several.")]
Samples = Annotated[int | None, Option("--samples", help="Only the first N samples.")]
Split = Annotated[str, Option("--split", help="train, validation or test.")]
Weights = Annotated[
    str | None, Option("--weights", metavar="DIR", help="A folder of weights, or URL#sha256=HASH of a file or a .zip.")
]
BOARDS = Path("leaderboards")
Boards = Annotated[
    Path,
    Option(
        "--dir",
        callback=lambda path: path.expanduser(),
        help="The folder of the CSVs and records/. The shipped rows join yours.",
    ),
]
Device = Annotated[str | None, Option("--device", help="cpu, cuda or cuda:N. By default a GPU, if there is one.")]
Options = Annotated[
    list[str] | None, Option("--option", metavar="KEY=VALUE", help="An argument of the codec's constructor.")
]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A field of the environment.")]
Data = Annotated[Path | None, Option("--data", help="Your own samples, in place of the environment's.")]
Variable = Annotated[str | None, Option("--variable", help="The array to read from the --data file, or STRUCT.FIELD.")]
Axes = Annotated[str | None, Option("--axes", help="That array's axes, such as user,time,subcarrier,rx,tx.")]
Ports = Annotated[str | None, Option("--ports", help="Its port order, slowest first. Ours is polarisation,column,row.")]
KeepGains = Annotated[
    bool, Option("--keep-gains", help="Scale all its channels by one constant, not each to the same power.")
]
ReplacePlot = Annotated[bool, Option("--replace", help="Let --plot write over any file of that name.")]
Transfer = Annotated[bool, Option("--transfer", help="Allow weights that were trained on another environment.")]


class StrictCommand(TyperCommand):
    """Refuses an option that takes one value and is given two, where the last would win without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option in given:
            if given.count(option) > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise CommbenchError(f"{option.opts[0]} is given twice, and takes one value.")
        return super().parse_args(ctx, args)


def pairs(texts: list[str] | None) -> dict[str, Any]:
    from commbench.core.parsing import parse_pairs

    return parse_pairs(texts or [])


def open_task(
    env: str,
    settings: list[str] | None,
    data: Path | None = None,
    variable: str | None = None,
    axes: str | None = None,
    ports: str | None = None,
    keep_gains: bool = False,
) -> Task:
    from commbench.core.catalog import load_environment

    environment = load_environment(env, pairs(settings))  # A mistake here is reported before torch loads.

    from commbench.harness.tasks import load_task

    return load_task(environment, data=data, variable=variable, axes=axes, ports=ports, keep_gains=keep_gains)


def check_outputs(*outputs: Path | None, inputs: tuple[Path | None, ...] = ()) -> None:
    """Refuse, before any work, an output that is a folder or would replace an input or another output."""
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        if path.is_dir():
            raise CommbenchError(f"{path} is a folder. Name a file to write.")
        if path.resolve() in taken:
            raise CommbenchError(f"{path} is named twice, so writing it would lose data. Choose another name.")
        taken.append(path.resolve())


def check_plot(plot: Path | None, replace: bool, *folders: Path | None) -> None:
    """Refuse a figure that would replace a user's file, or be written among the images that are being read."""
    if plot:
        from commbench.core.files import require_replaceable
        from commbench.leaderboard.figures import figure_format, is_generated_figure

        figure_format(plot)
        if any(folder and plot.resolve().is_relative_to(folder.resolve()) for folder in folders):
            raise CommbenchError(f"{plot} is inside the folder of images. Choose another place.")
        if not (replace or is_generated_figure(plot)):
            require_replaceable(plot, None, "marked as commbench's figure", "Choose another name, or add --replace")
