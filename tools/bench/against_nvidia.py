#!/usr/bin/env python3
"""Turns simulated sweeps of `cap`, `pragma` and `best` into a table of cycles.

The last column is regroom's speed over the fastest of NVIDIA's builds, among which the untouched kernel counts too.
A kernel is left out if no variant differs from the untouched one, and it does not spill.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def cell(run: Json) -> str:
    return f"{run['cycles']:,}" if run["status"] == "ok" else str(run["status"])


def change(untouched: Json, best: Json, key: str) -> str:
    return f"{untouched[key]:,}" + (f" to {best[key]:,}" if best[key] not in (None, untouched[key]) else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="what `experiment run` was given as --out")
    parser.add_argument("--goal", default="auto", help="`auto` or `no spills`")
    arguments = parser.parse_args()

    kernels: dict[str, dict[str, Json]] = {}
    for folder in arguments.folders:
        for run in json.loads((folder / "results.json").read_bytes())["runs"]:
            if run["goal"] in ("", arguments.goal):
                kernels.setdefault(run["kernel"], {})[run["variant"]] = run

    print("| Kernel | Registers | Spill bytes | Untouched | Cap | Pragma | regroom | Speed over NVIDIA's best |")
    print("|---" * 8 + "|")
    speeds = []
    for name, runs in kernels.items():
        untouched, cap, pragma, best = (runs[variant] for variant in ("untouched", "cap", "pragma", "best"))
        if not untouched["spill_bytes"] and all(run["job"] == untouched["job"] for run in (cap, pragma, best)):
            continue
        # A build that ptxas refuses is no rival, but one that has not been timed might be.
        speed = "unknown"
        if best["status"] == "ok" and all(run["status"] in ("ok", "refused") for run in (cap, pragma)):
            speeds.append(min(run["cycles"] for run in (untouched, cap, pragma) if run["cycles"]) / best["cycles"])
            speed = f"{speeds[-1]:.3f}"
        changes = [change(untouched, best, key) for key in ("registers", "spill_bytes")]
        print("|", " | ".join([name, *changes, *map(cell, (untouched, cap, pragma, best)), speed]), "|")
    if not speeds:
        return 1
    print(f"\nThe geometric mean over {len(speeds)} kernels is {statistics.geometric_mean(speeds):.3f}, ", end="")
    print(f"and the worst is {min(speeds):.3f}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
