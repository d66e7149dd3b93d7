"""Each CSI codec on channels that it was not trained on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pandas as pd
from typer import Option

import commbench
from commbench.cli.options import Device
from commbench.core.errors import CommbenchError
from commbench.core.splits import source_batches
from commbench.data.export import export_arrays
from commbench.harness.records import Submission
from commbench.leaderboard import sweep_reports, sweeps
from commbench.leaderboard.runners import Runner
from commbench.leaderboard.sweep_records import Scenario

from . import Out

SAMPLES = 200


class Panel(NamedTuple):
    """The boards share their arrays, so one's weights fit the other's channels."""

    boards: tuple[str, ...]
    bits: int
    channels: dict[str, tuple[str, dict[str, Any]]]


def _cdl(profile: str, spread_ns: int = 300) -> dict[str, Any]:
    return {"model": "cdl", "profile": profile, "delay_spread_ns": spread_ns}


PANELS = (
    Panel(
        ("cdl-8x2", "cdl-mixed-8x2"),
        576,
        {"cdl-8x2": ("cdl-8x2", {}), "cdl-mixed-8x2": ("cdl-mixed-8x2", {})}
        | {f"CDL-C, {spread} ns": ("cdl-8x2", _cdl("C", spread)) for spread in (30, 1_000)}
        | {f"CDL-{profile}": ("cdl-8x2", _cdl(profile)) for profile in "ABD"}
        | {name: ("cdl-mixed-8x2", {"model": name}) for name in ("UMa", "InH")},
    ),
    Panel(
        ("uma-32x4",),
        114,
        {"uma-32x4": ("uma-32x4", {}), "UMa, outdoors": ("uma-32x4", {"indoor_share": 0})}
        | {name: ("uma-32x4", {"model": name}) for name in ("UMi", "RMa", "InH")}
        | {f"CDL-{profile}": ("uma-32x4", _cdl(profile)) for profile in "ABCD"},
    ),
)


def run(
    out: Out, samples: Annotated[int, Option(help="Of each kind of channel.")] = SAMPLES, device: Device = None
) -> Iterator[Path]:
    """A sweep of each CSI codec over channels that it was not trained on."""
    for panel in PANELS:
        files, frames, name = {}, [], f"generalisation-{panel.boards[0]}"
        sweep_reports.check_output_directory(out, name)
        for label, (env, settings) in panel.channels.items():
            # Through a file, as a user's channels go, so that they are brought to each board's power.
            task, files[label] = commbench.load_task(env, settings=settings), out / "channels" / f"{name} {label}.npy"
            export_arrays(files[label], samples, {"h": (h.numpy() for h in source_batches(task, "test", samples))})
        for board in panel.boards:
            codecs = commbench.load_board(board).query(f"status == 'measured' and bits == {panel.bits}").codec
            entries = {f"{codec}, {board}": Submission(codec=codec) for codec in codecs}
            cases = [Scenario({"channel": label}, board, data=str(file.resolve())) for label, file in files.items()]
            frame, records, faults = sweeps.run_sweep(entries, cases, {"bits": panel.bits}, out, Runner(device=device))
            if faults:
                raise CommbenchError(" ".join(faults))
            frames.append(frame)
        yield from sweep_reports.write_sweep(pd.concat(frames, ignore_index=True), records, ["channel"], out, name)[1]
