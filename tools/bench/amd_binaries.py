#!/usr/bin/env python3
"""Holds `regroom analyze` on AMD's libraries against LLVM's tools: every kernel's figures, the time and the memory.

Exits with 1 if a figure differs, if regroom is the slower, or if it takes more than 1 GB.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from speed import MEGABYTE, measure

KEYS = [
    "name",
    "vgpr_count",
    "agpr_count",
    "sgpr_count",
    "vgpr_spill_count",
    "sgpr_spill_count",
    "group_segment_fixed_size",
    "private_segment_fixed_size",
    "wavefront_size",
    "max_flat_workgroup_size",
]
FIELD = re.compile(r"^(?:  - |    )\.(\w+): +(.*)$", re.MULTILINE)

#: How often each kernel occurs. A kernel is its target, followed by its value for each of `KEYS`.
Kernels = Counter[tuple[str, ...]]


def with_llvm(library: Path) -> tuple[str, float]:
    """Returns what llvm-readelf prints for all the library's code objects, and the seconds that it took to get there."""
    with tempfile.TemporaryDirectory() as folder:
        # The code objects are written beside the file that is named.
        Path(folder, "library").symlink_to(library.resolve())
        start = time.perf_counter()
        subprocess.run(["llvm-objdump-22", "--offloading", "library"], cwd=folder, check=True, capture_output=True)
        objects = sorted(path.name for path in Path(folder).glob("library.*amdgcn*"))
        with open(Path(folder, "notes"), "w") as notes:
            subprocess.run(["llvm-readelf-22", "--notes", *objects], cwd=folder, check=True, stdout=notes)
        seconds = time.perf_counter() - start
        return Path(folder, "notes").read_text(), seconds


def kernels_of_readelf(notes: str) -> Kernels:
    kernels: Kernels = Counter()
    for code_object in notes.split("amdhsa.kernels:")[1:]:
        entries, _, rest = code_object.partition("amdhsa.target:")
        target = rest.split()[0].strip("'").partition("--")[2]
        for entry in entries.split("\n  - ")[1:]:
            fields = {"agpr_count": "0", **dict(FIELD.findall(f"  - {entry}"))}
            kernels[(target, *(fields[key] for key in KEYS))] += 1
    return kernels


def kernels_of_regroom(regroom: Path, library: Path) -> Kernels:
    report = subprocess.run([regroom, "analyze", library, "--format", "json"], check=True, capture_output=True)
    kernels: Kernels = Counter()
    for kernel in json.loads(report.stdout)["functions"]:
        own = kernel["resources"]
        # `vgpr_count` includes the AGPRs. A GPU without an occupancy has none.
        vector_registers = kernel["occupancy"]["registers"] if kernel["occupancy"] else own["vgprs"]
        figures = [own[key] for key in ["agprs", "sgprs", "vgpr_spills", "sgpr_spills", "lds", "scratch"]]
        launch = [kernel["wave_size"], kernel["bounds"]["max_threads"]]
        kernels[tuple(map(str, [kernel["gpu"], kernel["name"], vector_registers, *figures, *launch]))] += 1
    return kernels


def is_met(regroom: Path, library: Path, rounds: int) -> bool:
    expected, found = kernels_of_readelf(with_llvm(library)[0]), kernels_of_regroom(regroom, library)
    print(f"{library.name}: {(expected & found).total()} of {expected.total()} kernels have llvm-readelf's figures")
    for kernel in list((expected - found) + (found - expected))[:10]:
        print("  only", "llvm-readelf" if kernel in expected else "regroom", "has", *kernel)

    # The commands take turns, so that a busy moment hits them alike.
    theirs, table, as_json = [], [], []
    for _ in range(rounds):
        theirs.append(with_llvm(library)[1])
        table.append(measure([regroom, "analyze", library]))
        as_json.append(measure([regroom, "analyze", library, "--format", "json"]))
    llvm = statistics.median(theirs)
    print(f"  LLVM's tools {llvm:6.2f} s")
    is_good = bool(expected) and expected == found
    for name, costs in [("the table", table), ("JSON", as_json)]:
        seconds, peak = statistics.median(cost.wall for cost in costs), max(cost.peak_bytes for cost in costs)
        print(f"  {name:12} {seconds:6.2f} s, {seconds / llvm:.2f} times theirs, {peak / MEGABYTE:.0f} MB")
        is_good &= seconds <= llvm and peak <= 1000 * MEGABYTE
    return is_good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path, nargs="+", help="libraries with code objects of version 4 or later")
    parser.add_argument("--regroom", type=Path, required=True, help="a release build")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    results = [is_met(arguments.regroom.resolve(), library, arguments.rounds) for library in arguments.libraries]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
