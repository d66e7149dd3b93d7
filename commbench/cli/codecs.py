"""`evaluate`, `train` and `check`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

import commbench
from commbench.cli import options as shared
from commbench.core.files import require_replaceable, write_bytes


def evaluate(
    codec: shared.CodecName,
    env: shared.EnvName,
    bits: shared.Bits = None,
    snr_db: shared.SnrDb = None,
    samples: shared.Samples = None,
    split: shared.Split = "test",
    batch_size: Annotated[int | None, Option(help="Samples per call. It does not change the scores.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the record as JSON.")] = False,
    out: Annotated[Path | None, Option(help="Write the record to this JSON file.")] = None,
    per_sample: Annotated[Path | None, Option(help="Write each sample's metrics to this CSV file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the results in this .png, .pdf or .svg file.")] = None,
    replace: shared.ReplacePlot = False,
    weights: shared.Weights = None,
    transfer: shared.Transfer = False,
    device: shared.Device = None,
    option: shared.Options = None,
    settings: shared.Settings = None,
    data: shared.Data = None,
    variable: shared.Variable = None,
    axes: shared.Axes = None,
    ports: shared.Ports = None,
    keep_gains: shared.KeepGains = False,
) -> None:
    """Score a codec on an environment."""
    from commbench.leaderboard import record_tables as tables

    shared.check_outputs(out, per_sample, plot, inputs=(data, Path(env)))
    if out:
        require_replaceable(out, rb'"schema_version"', "a record")
    if per_sample:
        require_replaceable(per_sample, rb"^\w+,sample,", "a table of samples")
    task = shared.open_task(env, settings, data, variable, axes, ports, keep_gains)
    shared.check_plot(plot, replace, data, *(Path(getattr(task.environment, key)) for key in task.environment.paths))
    with redirect_stdout(sys.stderr):  # What a codec prints must not end up in the JSON.
        record = commbench.evaluate(
            codec,
            task,
            bits=bits,
            snr_db=snr_db,
            split=split,
            samples=samples,
            batch_size=batch_size,
            weights=weights,
            options=shared.pairs(option),
            device=device,
            examples=task.plotted_examples if plot else 0,
            transfer=transfer,
        )
    try:  # The files come first, as printing fails where the reader of a pipe has gone.
        if out:
            record.save(out)
        if per_sample:
            write_bytes(per_sample, tables.per_sample_csv(record))
        if plot:
            from commbench.leaderboard import figures

            figures.save_figure(figures.record_figure(record), plot, replace=True)
    finally:
        if as_json:
            sys.stdout.write(record.to_json())
        else:
            tables.print_record(record)


def train(
    codec: shared.CodecName,
    env: shared.EnvName,
    out: Annotated[Path, Option(help="The folder for the weights and checkpoints.")],
    bits: shared.Bits = None,
    minutes: Annotated[float | None, Option(help="A budget in minutes, shared between the models.")] = None,
    steps: Annotated[int | None, Option(help="A budget in steps for each model.")] = None,
    seed: Annotated[int, Option(help="For the initial weights and the batches.")] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")] = False,
    weights: Annotated[str | None, Option(help="Fine-tune these: a folder, or a board for its shipped ones.")] = None,
    device: shared.Device = None,
    option: shared.Options = None,
    settings: shared.Settings = None,
    data: shared.Data = None,
    variable: shared.Variable = None,
    axes: shared.Axes = None,
    ports: shared.Ports = None,
    keep_gains: shared.KeepGains = False,
) -> None:
    """Train a codec by its recipe."""
    task = shared.open_task(env, settings, data, variable, axes, ports, keep_gains)
    commbench.train(
        codec,
        task,
        out,
        bits=bits,
        steps=steps,
        minutes=minutes,
        seed=seed,
        resume=resume,
        weights=weights,
        options=shared.pairs(option),
        device=device,
    )


def check(
    codec: shared.CodecName,
    env: shared.EnvName,
    bits: shared.Bits = None,
    snr_db: shared.SnrDb = None,
    weights: shared.Weights = None,
    transfer: shared.Transfer = False,
    device: shared.Device = None,
    option: shared.Options = None,
    settings: shared.Settings = None,
    data: shared.Data = None,
    variable: shared.Variable = None,
    axes: shared.Axes = None,
    ports: shared.Ports = None,
    keep_gains: shared.KeepGains = False,
) -> None:
    """Test that a codec keeps the rules."""
    task = shared.open_task(env, settings, data, variable, axes, ports, keep_gains)
    points = commbench.check(
        codec,
        task,
        bits=bits,
        snr_db=snr_db,
        weights=weights,
        options=shared.pairs(option),
        device=device,
        transfer=transfer,
    )

    from commbench.harness.checks import PASSED

    listed = ", ".join(f"{point:g}" for point in points)
    print(f"{codec} passed on {task.environment.id} at {task.environment.axis.name} = {listed}:")
    for statement in PASSED:
        print(f"  - {statement}")
