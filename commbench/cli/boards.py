"""`leaderboard`, `retrain`, `compare` and `study`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from commbench.cli import options as shared
from commbench.core.errors import CommbenchError

Envs = Annotated[list[str] | None, Option(help="Only this board. Repeat it for several.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")]
Workers = Annotated[int | None, Option(help="Local jobs at once. By default one a core, up to 8.")]
Threads = Annotated[int, Option(help="Threads in each job.")]
Shard = Annotated[str | None, Option(metavar="INDEX/COUNT", help="Do one part of the jobs, in a job array.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    md = "md"
    latex = "latex"


@contextmanager
def _stoppable() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that the jobs are told to stop."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _write_boards(env_ids: list[str], folder: Path, faults: list[str], quiet: bool = False) -> None:
    from commbench.leaderboard.boards import write_board

    paths = []
    for env_id in env_ids:
        try:
            paths.append(write_board(env_id, folder))
        except CommbenchError as error:
            faults.append(str(error))
    for path in filter(None, [] if quiet else paths):
        print(path)


def _stop_on(faults: list[str]) -> None:
    for fault in dict.fromkeys(faults):
        print(f"Error: {fault}", file=sys.stderr)
    if faults:
        raise Exit(2)


def leaderboard(
    env: Envs = None,
    folder: shared.Boards = shared.BOARDS,
    check: Annotated[bool, Option("--check", help="Write nothing. Fail on drift or a stale record.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="First score the stale and missing rows again.")] = False,
    everything: Annotated[bool, Option("--all", help="With --rerun: every row, stale or not.")] = False,
    codec: Annotated[list[str] | None, Option(help="Only this row, stale or not. Repeat it for several.")] = None,
    site: Annotated[Path | None, Option(help="Also write a static site into this folder.")] = None,
    form: Annotated[Format | None, Option("--format", help="Also print the boards in this form.")] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    threads: Threads = 1,
    shard: Shard = None,
    device: shared.Device = None,
) -> None:
    """Write the leaderboard CSVs from the records."""
    from commbench.leaderboard import upkeep
    from commbench.leaderboard.board_tables import score_table
    from commbench.leaderboard.boards import open_board
    from commbench.leaderboard.runners import Runner
    from commbench.leaderboard.store import board_ids, lock

    if check and (rerun or site or form):
        raise CommbenchError("--check writes nothing, so it does not go with --rerun, --site or --format.")
    if not rerun and (everything or scheduler or workers or shard or (codec and not check)):
        raise CommbenchError("--all, --codec, --scheduler, --workers and --shard say how to score. Add --rerun.")
    env_ids, runner, faults = board_ids(env, folder), Runner(scheduler, workers, threads, device, shard), list[str]()
    if form == Format.csv and len(env_ids) > 1:
        raise CommbenchError("Boards have different columns, so --format csv needs one --env.")
    if check:
        if folder != shared.BOARDS and not folder.is_dir():
            raise CommbenchError(f"There is no folder {folder} to check.")
        jobs, faults = upkeep.board_jobs(env_ids, folder, codec or ())
        faults += [f"{job}: {reason}" for job, reason in upkeep.stale(jobs, folder, device).items()]
        _stop_on(faults + upkeep.drift(env_ids, folder))
        return print(f"All {len(jobs)} records stand, and the CSVs are what they generate.")
    if rerun:
        with lock(folder):
            jobs, faults = upkeep.board_jobs(env_ids, folder, codec or ())
        with _stoppable():
            faults += upkeep.score_jobs(runner.share(jobs), folder, runner, only_stale=not (everything or codec))
    _write_boards(env_ids, folder, faults, quiet=form is not None)
    _stop_on(faults)
    if site:
        from commbench.leaderboard.site import write_site

        print(write_site(env_ids, folder, site), file=sys.stderr if form else sys.stdout)
    for board in filter(None, (open_board(env_id, folder) for env_id in env_ids if form)):
        if form == Format.csv:
            sys.stdout.write(board.csv().decode())
        else:
            score_table(board).show(str(form))


def retrain(
    out: Annotated[Path, Option(help="The folder for the weights, their records and the boards.")],
    codec: Annotated[list[str] | None, Option(help="Only this codec. Repeat it for several.")] = None,
    env: Envs = None,
    minutes: Annotated[float | None, Option(help="Each job's budget, in place of its recipe's.")] = None,
    steps: Annotated[int | None, Option(help="Each model's budget, in place of its recipe's.")] = None,
    seed: Annotated[int, Option(help="For the initial weights and the batches.")] = 0,
    scheduler: Scheduler = None,
    workers: Workers = None,
    threads: Threads = 1,
    shard: Shard = None,
    device: shared.Device = None,
) -> None:
    """Train baselines afresh by their recipes, and score them. Run it again to resume."""
    from commbench.harness.training.trainer import check_budget
    from commbench.leaderboard import retraining
    from commbench.leaderboard.runners import Runner
    from commbench.leaderboard.store import board_ids, lock

    env_ids = board_ids(env)
    runner, budget = Runner(scheduler, workers, threads, device, shard), check_budget(steps, minutes, seed)
    lock(out)
    with _stoppable():
        faults = retraining.retrain(env_ids, codec or (), out, budget, runner)
    _write_boards(env_ids, out, faults)
    _stop_on(faults)


def compare(
    records: Annotated[list[Path], Argument(metavar="RECORD...", help="Record files, folders of them, or boards.")],
    form: Annotated[Format, Option("--format", help="How to print the tables.")] = Format.table,
    plot: Annotated[Path | None, Option(help="Draw the curves in this .png, .pdf or .svg file.")] = None,
    replace: shared.ReplacePlot = False,
    against: Annotated[str | None, Option(help="The row to take differences from. By default the first.")] = None,
    shipped: Annotated[bool, Option(help="Set the shipped rows alongside.")] = True,
    metric: Annotated[list[str] | None, Option(help="Show this metric. Repeat it for several.")] = None,
    gain: Annotated[bool, Option("--gain", help="Show each metric's gain over --against, in per cent.")] = False,
    cost: Annotated[
        bool, Option("--cost", help="Show the bits sent, parameters, bytes, operations and times.")
    ] = False,
    as_seeds: Annotated[
        list[str] | None, Option(metavar="CODEC", help="Average this codec's records as training seeds of one model.")
    ] = None,
) -> None:
    """Make a paper's table and figure from any records."""
    from commbench.leaderboard import board_tables, comparison
    from commbench.leaderboard.boards import Board

    shared.check_outputs(plot, inputs=tuple(records))
    shared.check_plot(plot, replace)
    view = comparison.View(shipped, against, tuple(metric or ()), gain, cost, tuple(as_seeds or ()))
    boards = comparison.compare(records, view)
    if plot:
        from commbench.leaderboard.board_figures import board_figure
        from commbench.leaderboard.figures import save_figure

        save_figure(board_figure(*boards), plot, replace=True)
    if form == Format.csv:
        import pandas as pd

        frame = pd.concat({board.title: board.frame for board in boards}, names=["env"]).reset_index(0)
        sys.stdout.write(Board("", boards[0].environment, frame).csv().decode())
        return
    for board in boards:
        tables = [board_tables.score_table(board), board_tables.difference_table(board)]
        if metric or gain or cost:
            tables = [board_tables.long_table(board, view.chosen(board.environment), cost)]
        for table in filter(None, tables):
            table.show(form)


def sweep(
    codec: Annotated[list[str], Option(help="A name, file.py:Class or module:Class. Repeat it for several.")],
    env: Annotated[list[str], Option(help="An environment's id or file. Repeat it for several.")],
    out: Annotated[Path, Option(help="The folder for the CSV, the table, the figure and the records.")],
    over: Annotated[list[str] | None, Option(metavar="FIELD=A,B,C", help="Repeat it for every combination.")] = None,
    weights: Annotated[
        list[str] | None, Option(metavar="DIR", help="Several for one codec, or one for each with - for its own.")
    ] = None,
    bits: shared.Bits = None,
    snr_db: shared.SnrDb = None,
    samples: shared.Samples = None,
    split: shared.Split = "test",
    form: Annotated[Format, Option("--format", help="How to print the table.")] = Format.table,
    option: shared.Options = None,
    settings: shared.Settings = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    threads: Threads = 1,
    shard: Shard = None,
    device: shared.Device = None,
) -> None:
    """Score codecs over settings of an environment. Run it again to resume."""
    from commbench.core.parsing import parse_lists
    from commbench.leaderboard import sweep_reports, sweeps
    from commbench.leaderboard.runners import Runner

    cases = sweeps.scenarios(env, parse_lists(over or ()), shared.pairs(settings))
    entries = sweeps.entries_of(codec, weights or (), shared.pairs(option))
    sweep_reports.check_output_directory(out, "sweep")
    arguments = {"bits": bits, "snr_db": snr_db, "samples": samples, "split": split}
    with _stoppable():
        runner = Runner(scheduler, workers, threads, device, shard)
        frame, records, faults = sweeps.run_sweep(entries, cases, arguments, out, runner)
    if records:
        table, paths = sweep_reports.write_sweep(frame, records, list(cases[0].labels), out, "sweep")
        print(f"Wrote {', '.join(map(str, paths))}.", file=sys.stderr)
        sys.stdout.write(paths[0].read_text(encoding="utf-8")) if form == Format.csv else table.show(form)
    _stop_on(faults)
