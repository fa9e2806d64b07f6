#!/usr/bin/env python3
"""Times Triton's compilation of some kernels with regroom's hook, as a multiple of the time without it.

Run it with a Python that has Triton and regroom's wheel. It needs no GPU. Both caches are cold in every run, and the
runs with and without the hook take turns.
"""

import argparse
import importlib
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import regroom.triton
import triton.language as tl

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "python"))
kernels, nogpu = importlib.import_module("kernels"), importlib.import_module("nogpu")
HALF, FLOAT = nogpu.Tensor(tl.float16), nogpu.Tensor(tl.float32)

#: A kernel, its arguments, and its constants and options.
Case = tuple[Any, list[Any], dict[str, int]]


def layer_norm(block: int, warps: int) -> Case:
    return (
        kernels.layer_norm_backward,
        [*[HALF] * 4, *[FLOAT] * 4, 4096, block, 32],
        {"BLOCK": block, "num_warps": warps},
    )


def softmax(block: int, warps: int) -> Case:
    return kernels.softmax_backward, [FLOAT, FLOAT, FLOAT, block], {"BLOCK": block, "num_warps": warps}


def matmul(m: int, n: int, k: int, warps: int, stages: int) -> Case:
    options = {"BM": m, "BN": n, "BK": k, "num_warps": warps, "num_stages": stages}
    return kernels.matmul, [HALF, HALF, HALF, 4096, 4096, 4096], options


CASES = [
    layer_norm(8192, 4),
    layer_norm(16384, 8),
    layer_norm(16384, 16),
    layer_norm(4096, 4),
    matmul(128, 256, 64, 8, 3),
    matmul(128, 128, 32, 4, 4),
    softmax(1024, 4),
    layer_norm(4096, 8),
]


def timed(case: Case, switch: Callable[[], None]) -> tuple[float, Any]:
    kernel, arguments, options = case
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TRITON_CACHE_DIR=f"{folder}/triton", REGROOM_CACHE=f"{folder}/regroom")
        kernel.device_caches.clear()
        switch()
        start = time.perf_counter()
        compiled = kernel.warmup(*arguments, **options, grid=(1,))
        return time.perf_counter() - start, compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", type=int, default=80, choices=sorted(nogpu.SHARED_PER_BLOCK))
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")
    os.environ["REGROOM_CONFIG"] = "none"
    nogpu.use(arguments.gpu)
    for case in CASES:
        ratios, times = [], []
        for _ in range(arguments.runs):
            alone, _ = timed(case, regroom.triton.disable)
            hooked, compiled = timed(case, regroom.triton.enable)
            ratios.append(hooked / alone)
            times.append(alone)
        decision = regroom.triton.decision(compiled)
        print(f"{statistics.median(ratios):.2f} times {statistics.median(times):.2f} s: {decision}", flush=True)


if __name__ == "__main__":
    main()
