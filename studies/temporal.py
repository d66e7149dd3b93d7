"""What memory is worth: SGCS against a report's number, the users' speed and the share of reports lost."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import pandas as pd
import torch
from matplotlib.figure import Figure
from typer import Option

import commbench
from commbench.cli.options import Device
from commbench.core.devices import resolve_device
from commbench.core.errors import CommbenchError
from commbench.core.splits import index_runs
from commbench.harness.ends import Ends
from commbench.leaderboard import sweep_reports, sweeps
from commbench.leaderboard.figures import draw_curves, save_figure
from commbench.leaderboard.formats import save_csv
from commbench.leaderboard.runners import Runner
from commbench.tasks.temporal.task import report_sgcs

from . import Out

ENV, BITS = "uma-temporal-32x4", 114
CODECS = ("predictive-tree", "mixture-tree", "eigen-transformer", "etype2")
# Each field's values, and the settings that go with them.
SWEEPS = {"speed_kmh": ((3, 10, 30, 60), {"indoor_share": 0}), "report_loss": ((0, 0.02, 0.1, 0.3), {})}


def _by_report(samples: int, device: Device) -> pd.DataFrame:
    task, frames = commbench.load_task(ENV), []
    for codec in CODECS:
        ends = Ends(task, commbench.load_codec(codec, task, BITS), resolve_device(device))
        for rows in index_runs(task, "test", samples):
            reconstruction = ends.reconstruct(batch := task.batch("test", rows), BITS)
            assert reconstruction is not None
            sgcs = report_sgcs(batch["source"], reconstruction.cpu())
            users = ["Indoors" if indoor else "Outdoors" for indoor in batch["indoor"]]
            frame = pd.DataFrame(sgcs.numpy(), columns=(1 + torch.arange(sgcs.shape[1])).tolist())
            frames.append(frame.assign(codec=codec, users=users).melt(["codec", "users"], None, "report", "sgcs"))
    return pd.concat(frames).groupby(["codec", "users", "report"], as_index=False, sort=False).mean()


def run(
    out: Out, samples: Annotated[int, Option(help="Test users in each case.")] = 200, device: Device = None
) -> Iterator[Path]:
    """SGCS against a report's number, and sweeps over the users' speed and the share of reports lost."""
    for name in SWEEPS:
        sweep_reports.check_output_directory(out, f"temporal-{name}")
    means, figure = _by_report(samples, device), Figure(figsize=(9, 3.8), layout="constrained")
    metric, groups = commbench.load_task(ENV).environment.metrics[0], means.groupby("users")
    for axes, (users, frame) in zip(
        figure.subplots(1, len(groups), sharey=True, squeeze=False)[0], groups, strict=True
    ):
        draw_curves(axes, frame.assign(status="measured").astype({"report": int}), "report", metric)
        axes.set(title=f"{users}, {BITS} bits a report", xlabel="Report", xticks=frame.report.unique()[::3])
    axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False, fontsize=9)
    yield save_csv(out / "temporal-by-report.csv", list(means), means.itertuples(index=False))
    yield save_figure(figure, out / "temporal-by-report.png")

    entries, arguments = sweeps.entries_of(CODECS, (), {}), {"bits": BITS, "samples": samples}
    for field, (values, settings) in SWEEPS.items():
        cases = sweeps.scenarios([ENV], {field: values}, settings)
        frame, records, faults = sweeps.run_sweep(entries, cases, arguments, out, Runner(device=device))
        if faults:
            raise CommbenchError(" ".join(faults))
        yield from sweep_reports.write_sweep(frame, records, [field], out, f"temporal-{field}")[1]
