"""Time commbench through each of its interfaces. It needs Linux, the data sets and an idle machine."""

import argparse
import subprocess
import sys
from importlib import import_module

from commbench.core.console import print_table

PARTS = ("commands", "draws", "coding", "scoring", "gym", "training", "growth", "gpu")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default, all of them")
    if (part := parser.parse_args().part) is None:
        for name in PARTS:  # A process each, so that none inherits another's memory.
            subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
        return
    module = import_module(f"benchmarks.{part}")
    print(f"\n{module.__doc__}\n", flush=True)
    print_table(["Measure", "Ours", "Baseline", "Ratio", "Peak GB", "Target"], list(module.rows()), numbers=True)


main()
