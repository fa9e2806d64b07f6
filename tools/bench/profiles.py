#!/usr/bin/env python3
"""Measures `regroom launches` on generated traces of PyTorch's profiler. Exits with 1 if a target is missed."""

import argparse
import gzip
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_SECONDS_PER_GIGABYTE = 15
MOST_MEGABYTES = 200
KERNELS = 500

OPERATOR = """  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::add", "pid": 7, "tid": 7, "ts": {start}.125, "dur": 21.5,
    "args": {{"External id": {id}, "Input Dims": [[64, 1024], [64, 1024], []], "Input type": ["float", "float", "Scalar"]}}
  }},
"""
CALL = """  {{
    "ph": "X", "cat": "cuda_runtime", "name": "{function}", "pid": 7, "tid": 7, "ts": {start}.5, "dur": 4.75,
    "args": {{"External id": {id}, "correlation": {id}{more}}}
  }},
"""
KERNEL = """  {{
    "ph": "X", "cat": "kernel", "name": "{name}", "pid": 0, "tid": 7, "ts": {start}.875, "dur": {duration},
    "args": {{"External id": {id}, "device": 0, "stream": 7, "correlation": {id}{more}}}
  }},
"""


def write_trace(path: Path, size: float, vendor: str) -> tuple[int, int]:
    """Returns the launches and their microseconds. Nearly every launch of a kernel has another grid."""
    generator = random.Random(1)
    launches = microseconds = 0
    with path.open("w") as trace:
        written = trace.write('{\n"schemaVersion": 1,\n"traceEvents": [\n')
        while written < size:
            launches += 1
            duration = generator.randrange(1, 500)
            microseconds += duration
            name = f"void at::native::elementwise_kernel<{generator.randrange(KERNELS)}, float>(int, float const*)"
            shape = f', "grid": [{generator.randrange(1, 1 << 20)}, 1, 1], "block": [128, 1, 1], "shared memory": 0'
            common = {"id": launches, "start": 1_700_000_000_000 + 600 * launches}
            if vendor == "NVIDIA":
                events = OPERATOR.format(**common) + CALL.format(function="cudaLaunchKernel", more="", **common)
                more = f', "registers per thread": 32{shape}'
            else:
                # The reader keeps each of AMD's launches until the end, so this trace has nothing else.
                events = CALL.format(function="hipLaunchKernel", more=shape, **common)
                more = ', "kind": "Dispatch Kernel"'
            written += trace.write(events + KERNEL.format(name=name, duration=duration, more=more, **common))
        trace.write('  {"ph": "i", "name": "Record Window End"}\n]\n}\n')
    return launches, microseconds


def measure(regroom: Path, trace: Path, expected: tuple[int, int]) -> tuple[float, float, float]:
    """Returns the seconds, the seconds of CPU time, and the peak megabytes."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen([regroom, "launches", trace, "--format", "json"], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0:
            sys.exit(f"regroom failed on {trace}")
        output.seek(0)
        kernels = json.load(output)["kernels"]
    found = (sum(kernel["launches"] for kernel in kernels), sum(kernel["total_us"] for kernel in kernels))
    if found != expected:
        sys.exit(f"{trace} has {expected} launches and microseconds, but regroom finds {found}")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--regroom", type=Path, default=Path("target/release/regroom"))
    parser.add_argument("--gigabytes", type=float, default=1.0)
    arguments = parser.parse_args()

    print("| Trace | Launches | Seconds | CPU seconds | Peak memory |\n|---|---|---|---|---|")
    has_missed = False
    with tempfile.TemporaryDirectory() as folder:
        plain, packed = Path(folder, "trace.json"), Path(folder, "trace.json.gz")
        for vendor in ["NVIDIA", "AMD"]:
            expected = write_trace(plain, arguments.gigabytes * 1e9, vendor)
            with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=3) as target:
                shutil.copyfileobj(source, target)
            for label, trace in [(vendor, plain), (f"{vendor}, gzipped", packed)]:
                seconds, cpu, megabytes = measure(arguments.regroom, trace, expected)
                print(f"| {label} | {expected[0]:,} | {seconds:.1f} | {cpu:.1f} | {megabytes:.0f} MB |", flush=True)
                has_missed |= seconds > MOST_SECONDS_PER_GIGABYTE * arguments.gigabytes or megabytes > MOST_MEGABYTES
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
