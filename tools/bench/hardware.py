#!/usr/bin/env python3
"""Packs the benchmarks for a bare machine with a GPU, and turns what comes back into a table.

    hardware.py pack tools/bench/h100.toml CORPUS/h100.toml -o pack.tar.xz
    tar xf pack.tar.xz && sh run.sh results.tar.gz          (on that machine)
    hardware.py table pack.tar.xz results.tar.gz

That machine needs a driver for CUDA 13, and a C library as new as the one that regroom-launch was built with.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 60_000_000
RANDOM = "random"
COLUMNS = {"cap": "Cap", "pragma": "Pragma", "best": "regroom"}

# Timed jobs run one at a time, and none starts after the limit, so the whole takes under 8 minutes.
RUN_SCRIPT = """#!/bin/sh
# usage: run.sh [RESULTS]
results=$(realpath "${1:-results.tar.gz}")
cd "$(dirname "$0")" || exit
end=$(($(date +%s) + ${LIMIT:-440}))
timeout 120 ./regroom-launch --jobs 16 --timeout 60 random
while read -r job && [ "$(date +%s)" -lt "$end" ]; do
  ./regroom-launch --timeout 25 "$job" </dev/null
  # The result has the digests of the outputs, which would fill the disk.
  rm -f "$job"/*.out
done <jobs.txt
find . -name result.json -o -name log.txt | tar czf "$results" -T -
"""

Json = dict[str, Any]


def read_runs(file: Path) -> list[Json]:
    runs: list[Json] = json.loads(file.read_bytes())["runs"]
    return runs


def prepare_random_kernels(folder: Path) -> None:
    """The generator and the host's reference belong to the tests."""
    command = ["cargo", "test", "--test", "it", "--", "hardware::random_kernels_for_a_gpu"]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "REGROOM_RANDOM_JOBS": str(folder)}, check=True)


def pack(arguments: argparse.Namespace, stage: Path) -> int:
    jobs: list[str] = []
    for number, manifest in enumerate(arguments.manifests):
        folder = stage / f"timed-{number}"
        prepare = [arguments.regroom, "experiment", "prepare", manifest, "--runner", "cuda", "--out", folder]
        subprocess.run(prepare, check=True)
        jobs += [f"{folder.name}/jobs/{run['job']}" for run in read_runs(folder / "plan.json") if run["job"]]
    jobs = list(dict.fromkeys(jobs))

    if arguments.random_jobs:
        shutil.copytree(arguments.random_jobs, stage / RANDOM)
    else:
        prepare_random_kernels(stage / RANDOM)
    (stage / "jobs.txt").write_text("".join(f"{job}\n" for job in jobs))
    (stage / "run.sh").write_text(RUN_SCRIPT)
    shutil.copy(arguments.regroom.resolve().with_name("regroom-launch"), stage)

    with tarfile.open(arguments.output, "w:xz", preset=1) as archive:
        archive.add(stage, ".")
    size = arguments.output.stat().st_size
    print(f"{arguments.output}: {size / 1e6:.1f} MB, with {len(jobs)} timed jobs")
    if size > MOST_BYTES:
        sys.exit(f"that is over the limit of {MOST_BYTES / 1e6:.0f} MB")
    return 0


def equals_the_host(job: Path) -> bool:
    if not (job / "result.json").exists():
        return False
    output = json.loads((job / "result.json").read_bytes()).get("outputs", {}).get("1", {})
    return bool(output.get("sha256") == hashlib.sha256((job / "1.host").read_bytes()).hexdigest())


def print_random_kernels(folder: Path) -> bool:
    """Returns whether all are right."""
    runs = read_runs(folder / "plan.json")
    wrong = [run for run in runs if not (run["job"] and equals_the_host(folder / "jobs" / run["job"]))]
    print(f"{len(runs) - len(wrong)} of {len(runs)} builds of random kernels give the host's output.")
    for run in wrong:
        print(f"- {run['kernel']}, {run['variant']}, does not")
    return not wrong


def cell(run: Json | None) -> str:
    if run is None:
        return ""
    return f"{run['speedup']:.3f}" if run["speedup"] else str(run["status"])


def print_timings(runs: list[Json]) -> None:
    """Prints a row for each kernel and goal. All columns but the untouched kernel's time are speed-ups."""
    print("| Kernel | Goal | Registers | Untouched, µs |", " | ".join(COLUMNS.values()), "|")
    print("|---" * (4 + len(COLUMNS)) + "|")
    untouched = {run["kernel"]: run for run in runs if run["variant"] == "untouched"}
    found = {(run["kernel"], run["goal"], run["variant"]): run for run in runs}
    for kernel, goal in dict.fromkeys((run["kernel"], run["goal"]) for run in runs if run["goal"]):
        before, ours = untouched[kernel], found.get((kernel, goal, "best"), {})
        registers = f"{before['registers']} to {ours['registers']}" if ours.get("registers") else ""
        time = f"{before['median_us']:.1f}" if before["status"] == "ok" else before["status"]
        cells = [cell(found.get((kernel, goal, variant))) for variant in COLUMNS]
        print("|", " | ".join([kernel.replace("|", "\\|"), goal, registers, time, *cells]), "|")

    for goal in dict.fromkeys(run["goal"] for run in runs if run["goal"]):
        means = []
        for variant in COLUMNS:
            gains = [
                run["speedup"] for run in runs if (run["goal"], run["variant"]) == (goal, variant) and run["speedup"]
            ]
            means.append(f"{statistics.geometric_mean(gains):.3f} over {len(gains)}" if gains else "")
        print(f"| Geometric mean | {goal} | | |", " | ".join(means), "|")


def table(arguments: argparse.Namespace, stage: Path) -> int:
    for archive in (arguments.pack, arguments.results):
        subprocess.run(["tar", "xf", archive, "-C", stage], check=True)

    runs, devices, is_right = [], set(), True
    for folder in sorted(stage.glob("timed-*")):
        report = subprocess.run(
            [arguments.regroom, "experiment", "report", folder], stdout=subprocess.DEVNULL, check=False
        )
        if report.returncode > 1:
            return report.returncode
        is_right &= report.returncode == 0
        runs += read_runs(folder / "results.json")
        devices.add(json.loads((folder / "results.json").read_bytes())["settings"].get("device", "no GPU"))

    print(f"Measured on {', '.join(sorted(devices))}.\n")
    print_timings(runs)
    print()
    is_right &= print_random_kernels(stage / RANDOM)
    return 0 if is_right else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--regroom", type=Path, default=ROOT / "target/release/regroom", help="the binary")
    steps = parser.add_subparsers(required=True)

    packing = steps.add_parser("pack", help="build every job, and pack them with the launcher")
    packing.add_argument("manifests", type=Path, nargs="+")
    packing.add_argument("-o", "--output", type=Path, required=True)
    packing.add_argument("--random-jobs", type=Path, help="the folder `random` of an earlier pack, to save making it")
    packing.set_defaults(step=pack)

    tabulating = steps.add_parser("table", help="print Markdown; exits 1 if a job failed, differed or did not run")
    tabulating.add_argument("pack", type=Path)
    tabulating.add_argument("results", type=Path)
    tabulating.set_defaults(step=table)

    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="regroom-") as stage:
        try:
            return int(arguments.step(arguments, Path(stage)))
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"hardware.py: {error}")


if __name__ == "__main__":
    sys.exit(main())
