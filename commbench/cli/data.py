"""`data`: samples in and out."""

from pathlib import Path
from typing import Annotated

import typer

import commbench
from commbench.cli import options as shared
from commbench.core.errors import CommbenchError
from commbench.core.files import home, require_replaceable

app = typer.Typer(help="Data sets and the cache.", no_args_is_help=True, rich_markup_mode=None)


@app.command(cls=shared.StrictCommand)
def add(
    name: Annotated[str, typer.Argument(help="A name from `commbench data list`.")],
    path: Annotated[Path | None, typer.Argument(help="Your copy. Without one, the set is downloaded.")] = None,
) -> None:
    """Install a data set, after verifying its content."""
    from commbench.data.published import published_set

    data_set = published_set(name)
    if path is not None:
        data_set.add(path.expanduser())
    for part in data_set.parts:
        data_set.open(part)
    print(f"{data_set.title} is installed in {data_set.folder}.")


@app.command("list")
def show() -> None:
    """Show the data sets, and which are installed."""
    from commbench.core.console import print_table
    from commbench.data.published import published_sets

    rows = ([name, "installed" if found.installed else "absent", found.url] for name, found in published_sets().items())
    print_table(["Data set", "State", "Publisher"], rows)


@app.command(cls=shared.StrictCommand)
def prepare(env: shared.EnvName, settings: shared.Settings = None) -> None:
    """Fetch and draw all that an environment needs, so that later runs need no network."""
    task = shared.open_task(env, settings)

    from commbench.core.console import progress
    from commbench.core.splits import prepare_split
    from commbench.data.streams import cache_required

    for split in ("test", "validation", "train"):
        with cache_required(), progress(f"Preparing the {split} split", task.size(split)) as show_done:
            for done in prepare_split(task, split):
                show_done(done)
    print(f"{task.environment.id} is ready in {home()}.")


@app.command(cls=shared.StrictCommand)
def export(
    env: shared.EnvName,
    out: Annotated[Path, typer.Option(help="The .npy or .npz file to write.")],
    split: Annotated[
        str | None, typer.Option(help="train, validation or test. Default: test, or train with --codec.")
    ] = None,
    samples: shared.Samples = None,
    codec: Annotated[str | None, typer.Option(help="Add this codec's payloads, to train a decoder for them.")] = None,
    bits: Annotated[int | None, typer.Option(help="The codec's budget. By default, its largest.")] = None,
    weights: shared.Weights = None,
    option: shared.Options = None,
    settings: shared.Settings = None,
    transfer: shared.Transfer = False,
    replace: Annotated[bool, typer.Option("--replace", help="Write over a file of that name.")] = False,
) -> None:
    """Write a split's samples as NumPy arrays."""
    shared.check_outputs(out)
    if not replace:
        require_replaceable(out, None, "", "Choose another --out, or add --replace")
    if not codec and (bits or weights or option or transfer):
        raise CommbenchError("--bits, --weights, --option and --transfer are for --codec.")
    task = shared.open_task(env, settings)

    from commbench.harness.export import export_split

    coder = None
    if codec:
        coder = commbench.load_codec(
            codec, task, bits, weights=weights, options=shared.pairs(option), transfer=transfer
        )
    for name, shape in export_split(task, split or ("train" if codec else "test"), samples, out, coder).items():
        print(f"Wrote {name}, of shape {shape}, to {out}.")
