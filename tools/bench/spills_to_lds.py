#!/usr/bin/env python3
"""Moves the spills of AMD kernels to LDS, and runs each kernel before and after in an emulator.

    spills_to_lds.py --regroom target/release/regroom --corpus DIR --tinygrad CHECKOUT

The corpus's kernels are made to spill by asking for the most waves and for 64 registers. Without `--corpus`, the kernels are
those of tests/cases/amdgpu/hard_spills.hip. Without `--tinygrad`, nothing is run. It needs clang-22 and ld.lld-22.
"""

import argparse
import json
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amd_emulator import Argument, CodeObject, Launch, load_emulator, output_of

# Each leaves a kernel 64 vector registers. At its most waves, gfx1100 has room for 96, and few kernels would spill.
BOUNDS = {
    "gfx90a": '"amdgpu-waves-per-eu"="8"',
    "gfx942": '"amdgpu-waves-per-eu"="8"',
    "gfx1100": '"amdgpu-waves-per-eu"="16" "amdgpu-num-vgpr"="64"',
}
CASES = Path(__file__).parents[2] / "tests/cases/amdgpu/hard_spills.hip"
DYNAMIC_LDS = 1024


@dataclass
class Kernel:
    name: str
    groups: list[int]
    # It is run in each of these.
    blocks: list[list[int]]
    arguments: list[Argument]


@dataclass
class Module:
    name: str
    ir: str
    flags: list[str]
    kernels: list[Kernel]


def numbers(code: str, count: int, low: float = -1, high: float = 1) -> bytearray:
    return bytearray(struct.pack(f"{count}{code}", *(random.uniform(low, high) for _ in range(count))))


def integers(*values: int) -> list[Argument]:
    return [struct.pack("i", value) for value in values]


def cases(gpu: str) -> Iterator[Module]:
    clang = ["clang-22", "-x", "hip", f"--offload-arch={gpu}", "--cuda-device-only", "-nogpulib", "-nogpuinc", "-O2"]
    ir = output_of(*clang, "-S", "-emit-llvm", "-o", "-", CASES)
    shapes = {
        "plain": [[256, 1, 1], [130, 1, 1], [100, 2, 1], [7, 5, 6], [1, 1, 200]],
        "small": [[64, 1, 1], [5, 8, 1]],
    }
    arguments = [numbers("f", 130 * 2048), numbers("f", 3 * 2048), *integers(3)]
    names = re.findall(r"amdgpu_kernel void @(\w+)", ir)
    kernels = [Kernel(name, [2, 1, 1], shapes.get(name, [[256, 1, 1], [8, 16, 2]]), arguments) for name in names]
    yield Module("hard_spills", ir, [f"--regroom-dynamic-shared={DYNAMIC_LDS}"], kernels)


def real_modules(corpus: Path, gpu: str) -> Iterator[Module]:
    def bounded(path: Path) -> str:
        return re.sub('(?="amdgpu-flat-work-group-size")', f"{BOUNDS[gpu]} ", path.read_text())

    for path in sorted(corpus.glob("amdgpu/sas_*.ll")):
        real = "d" if path.stem.endswith("64") else "f"
        model = [bytearray(path.with_suffix(suffix).read_bytes()) for suffix in (".details", ".values")]
        buffers = [*model, numbers(real, 256, 0.01, 0.3), numbers(real, 260)]
        arguments = [*integers(128, 0, 1), *buffers, struct.pack(real, 0), *integers(1)]
        names = re.findall(r"amdgpu_kernel void @(\w+)", path.read_text())
        kernels = [Kernel(name, [1, 1, 1], [[128, 1, 1]], arguments) for name in names]
        yield Module(path.stem, bounded(path), ["--regroom-block=128"], kernels)

    for path in sorted(corpus.glob("amdgpu_suite/*gemm*.ll")):
        real, rows, columns = ("d", 32, 64) if path.stem.startswith("d") else ("f", 64, 128)
        matrices = [numbers(real, count) for count in (rows * 32, columns * 32, rows * columns)]
        factors = [struct.pack(real, factor) for factor in (1.5, 0.5)]
        arguments = [*integers(rows, columns, 32), *factors, *matrices, *integers(0, 0)]
        yield Module(path.stem, bounded(path), [], [Kernel("Xgemm", [1, 1, 1], [[8, 16, 1]], arguments)])


def build(module: Module, gpu: str, regroom: str, folder: Path) -> tuple[list[CodeObject], dict[str, Any]]:
    """Returns the module as llc builds it and as regroom does, and regroom's table."""
    source, table = folder / "module.ll", folder / "table.json"
    source.write_text(module.ir)
    ours = [regroom, "llc", "--regroom-no-spills", f"--regroom-table={table}", *module.flags]
    built = []
    for llc in (["llc-22"], ours):
        output_of(*llc, f"-mcpu={gpu}", "-filetype=obj", source, "-o", folder / "module.o")
        output_of("ld.lld-22", "-shared", folder / "module.o", "-o", folder / "module.hsaco")
        built.append(CodeObject(folder / "module.hsaco"))
    return built, json.loads(table.read_text())


def compare(emulator: Any, builds: list[CodeObject], kernel: Kernel, dynamic_lds: int) -> str:
    for block in kernel.blocks:
        outputs = []
        for code, side in zip(builds, ("before", "after")):
            arguments = [value[:] for value in kernel.arguments]
            try:
                Launch(emulator, code, kernel.name, block, dynamic_lds).run(kernel.groups, arguments)
            except (RuntimeError, ValueError) as error:
                return f"{'not run' if side == 'before' else 'WRONG'}: {str(error)[:120]}"
            outputs.append(arguments)
        if outputs[0] == kernel.arguments or any(b"\xef\xbe\xad\xde" in value for value in outputs[0]):
            return "not run: the untouched kernel gives no result"
        if outputs[0] != outputs[1]:
            return f"WRONG in {block}"
    return "equal"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--regroom", required=True)
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--tinygrad", type=Path)
    parser.add_argument("--gpus", nargs="+", choices=BOUNDS, default=list(BOUNDS))
    parser.add_argument("--only", default="", help="a part of the names of the modules")
    options = parser.parse_args()
    os.environ.setdefault("CC", "clang-22")
    emulator = options.tinygrad and load_emulator(options.tinygrad)
    random.seed(1)

    has_failed = False
    print("| GPU | Module | Kernel | Scratch | Spilled words | Traffic left | Waves | Outputs |")
    for gpu in options.gpus:
        modules = real_modules(options.corpus, gpu) if options.corpus else cases(gpu)
        for module in (module for module in modules if options.only in module.name):
            with tempfile.TemporaryDirectory() as folder:
                builds, table = build(module, gpu, options.regroom, Path(folder))
            for kernel in module.kernels:
                own = next(row for row in table["kernels"] if row["name"] == kernel.name)
                if "spills_in_lds" not in own:
                    reason = next(row["reason"] for row in table["decisions"] if row["name"] == kernel.name)
                    print(f"| {gpu} | {module.name} | {kernel.name} | {reason} |", flush=True)
                    continue
                before, after = own["spills_in_lds"]["before"], own["spills_in_lds"]["after"]
                scratch = [
                    re.findall(r"private_segment_fixed_size: (\d+)", code.metadata(kernel.name))[0] for code in builds
                ]
                words, waves = (f"{before[key]} → {after[key]}" for key in ("spilled_words", "waves"))
                outputs = compare(emulator, builds, kernel, own["dynamic_shared"] or 0) if emulator else "-"
                has_failed |= outputs.startswith("WRONG")
                cells = [gpu, module.name, kernel.name, " → ".join(scratch), words]
                cells += [f"{after['traffic'] / before['traffic']:.0%}", waves, outputs]
                print(f"| {' | '.join(cells)} |", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{failure}\n{failure.stderr}")
