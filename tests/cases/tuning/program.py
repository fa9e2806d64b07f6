"""Stands in for a CUDA program under a profiler. Its times follow from the machine code that was built.

    program.py BINARY PROFILE

The times have noise, and they fall with every run, as they do while a GPU's clock rises.
"""

import json
import random
import re
import subprocess
import sys
import time
from pathlib import Path

NOISE = 0.01
DRIFT = 0.993


def resources(binary: str) -> dict[str, tuple[int, int]]:
    """Returns each kernel's registers and shared bytes, as NVIDIA's own tool reads them."""
    listing = subprocess.check_output(["cuobjdump", "-res-usage", binary], text=True)
    found = re.findall(r"Function _Z\d+([a-z]+)\w*:\s+REG:(\d+) STACK:\d+ SHARED:(\d+)", listing)
    return {name: (int(registers), int(shared)) for name, registers, shared in found}


def main(binary: str, profile: str) -> int:
    built = resources(binary)
    log = Path("runs.log")
    with log.open("a") as file:
        print(json.dumps(built), file=file)
    count = len(log.read_text().splitlines())

    # A test stops the tuning here, while the binary is that of a trial.
    stop = Path("stop-after")
    if stop.exists() and count > int(stop.read_text()) and built["level"][0] <= 48:
        stop.rename("stopped")
        time.sleep(60)

    if built["fragile"] == (40, 0):
        return 7
    gains = 320 if built["gains"][0] == 40 and built["gains"][1] > 0 else 400
    fragile = 270 if built["fragile"] == (48, 0) else 300
    launches = [
        ("void gains<(int)44>(const float *, const float *, float *, int)", "gains", gains),
        ("fragile(float const*, float const*, float*, int)", "fragile", fragile),
        ("level(float const*, float const*, float*, int)", "level", 200),
        ("ampere_sgemm_128x64_nn", "clear", 100),
        ("clear(float*)", "clear", 1),
    ]
    noise = random.Random(count)
    events = []
    for name, kernel, duration in launches:
        shape = {"device": 0, "grid": [4096, 1, 1], "block": [32, 4, 1], "shared memory": built[kernel][1]}
        measured = duration * DRIFT**count * noise.uniform(1 - NOISE, 1 + NOISE)
        events += [{"cat": "kernel", "name": name, "dur": measured, "args": shape}] * 10
    device = {"id": 0, "name": "Stand-in", "computeMajor": 8, "computeMinor": 6, "numSms": 84}
    Path(profile).write_text(json.dumps({"deviceProperties": [device], "traceEvents": events}))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
