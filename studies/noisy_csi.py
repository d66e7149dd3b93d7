"""How each codec on a board fares when its encoder sees a noisy estimate. None was trained on one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

import commbench
from commbench.cli.options import Device, Samples
from commbench.core.catalog import load_environment
from commbench.core.errors import CommbenchError
from commbench.leaderboard import sweep_reports, sweeps
from commbench.leaderboard.runners import Runner

from . import Out

SNRS_DB = (-10, -5, 0, 5, 10, 20, None)


def run(
    out: Out,
    env: Annotated[str, Option(help="A CSI environment.")] = "cdl-8x2",
    bits: Annotated[int | None, Option(help="By default, the budget with the most codecs.")] = None,
    samples: Samples = None,
    device: Device = None,
) -> Iterator[Path]:
    """A sweep of a board's codecs over the SNR of the channel estimate."""
    cases, environment = sweeps.scenarios([env], {"estimation_snr_db": SNRS_DB}, {}), load_environment(env)
    board = commbench.load_board(environment.base).query("status == 'measured'")
    bits = bits or int(board.bits.mode().max())
    if not (codecs := list(board.codec[board.bits == bits])):
        raise CommbenchError(f"{env}'s board has no measured row at that budget. It has them at {board.bits.unique()}.")
    sweep_reports.check_output_directory(out, "noisy-csi")
    arguments = {"bits": bits, "samples": samples or min(500, environment.fields.get("test_samples", 500))}
    frame, records, faults = sweeps.run_sweep(
        sweeps.entries_of(codecs, (), {}), cases, arguments, out, Runner(device=device)
    )
    if faults:
        raise CommbenchError(" ".join(faults))
    yield from sweep_reports.write_sweep(frame, records, ["estimation_snr_db"], out, "noisy-csi")[1]
