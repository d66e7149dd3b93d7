"""Timing helpers. Contenders take turns, and each is credited with its best round."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

COMMBENCH = str(Path(sys.executable).with_name("commbench"))
Row = tuple[str, str, str, str, str, str]


class Timed(NamedTuple):
    seconds: float
    peak_gb: float


def timed(run: Callable[[], object]) -> Timed:
    """One call, and this process's peak while it ran. A call that times itself is taken at its word."""
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak: see proc_pid_clear_refs(5).
    started = time.perf_counter()
    result = run()
    seconds = time.perf_counter() - started
    (peak_kib,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return result if isinstance(result, Timed) else Timed(seconds, int(peak_kib) * 1024 / 1e9)


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, Timed]:
    results = [{name: timed(run) for name, run in contenders.items()} for _ in range(rounds)]
    return {name: min(result[name] for result in results) for name in contenders}


def command(*words: object, cold: bool = False) -> Timed:
    """Run a command, with an empty cache if `cold`."""
    # A child's peak starts at its parent's size, so a small process in between does the measuring.
    meter = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | ({"COMMBENCH_HOME": empty} if cold else {})
        output = subprocess.check_output([sys.executable, "-S", "-c", meter, *map(str, words)], env=environment)
    seconds, peak_kib = map(float, output.split())
    return Timed(seconds, peak_kib * 1024 / 1e9)


def rate_row(name: str, count: int, ours: Timed, baseline_rate: float, target: str = "") -> Row:
    """The ratio is how many times as fast ours is."""
    rate = count / ours.seconds
    return name, f"{rate:,.0f}/s", f"{baseline_rate:,.0f}/s", f"{rate / baseline_rate:.2f}", _peak(ours), target


def time_row(name: str, ours: Timed, baseline: Timed, target: str = "") -> Row:
    """The ratio is how many times as long ours takes."""
    ratio = ours.seconds / baseline.seconds
    return name, f"{ours.seconds:.2f} s", f"{baseline.seconds:.2f} s", f"{ratio:.2f}", _peak(ours), target


def _peak(ours: Timed) -> str:
    return f"{ours.peak_gb:.2f}"
