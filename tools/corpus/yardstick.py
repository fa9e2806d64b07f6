#!/usr/bin/env python3
"""Compares regroom with NVIDIA's two ways of reaching a kernel's next occupancy step on an A100.

Each target is built four ways: freely, under a plain register cap, with `enable_smem_spilling`, and
by regroom. Traffic is the static bytes of SASS loads and stores beyond the free build's, callees
included. It stands in for run time, which needs a GPU. The search's time is given as a multiple of one
llc plus ptxas build. Exits 0 when regroom reaches every step,
never leaves more local traffic than NVIDIA's better way, and leaves at most half of it in total.
"""

import argparse
import csv
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Target:
    module: str
    block: int
    dynamic_shared: int
    max_regs: int
    kernel: str


@dataclass
class Build:
    regs: int
    blocks: int
    local: int
    shared: int


@dataclass
class Totals:
    """The traffic is in bytes beyond the free builds', summed over the targets."""

    nvidias_local: int = 0
    nvidias_shared: int = 0
    our_local: int = 0
    our_shared: int = 0
    failures: int = 0


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=True)


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def blocks_per_sm(regs: int, block: int, shared_bytes: int) -> int:
    warps = round_up(block, 32) // 32
    by_regs = 16384 // round_up(regs * 32, 256) * 4 // warps
    by_shared = 167936 // round_up(shared_bytes + 1024, 128)
    return min(32, 64 // warps, by_regs, by_shared)


def traffic(sass: str, opcodes: str) -> int:
    suffixes = re.findall(rf"\b(?:{opcodes})(\.\S+)? ", sass)
    return sum(16 if ".128" in s else 8 if ".64" in s else 4 for s in suffixes)


def assemble(ptx: str, target: Target, tools: Path) -> Build:
    with tempfile.TemporaryDirectory() as scratch:
        source, cubin = Path(scratch, "k.ptx"), Path(scratch, "k.cubin")
        source.write_text(ptx)
        log = run(tools / "ptxas", "-arch=sm_80", "-v", "-e", target.kernel, source, "-o", cubin).stderr
        sass = run(tools / "nvdisasm", "-c", cubin).stdout
    regs = int(re.findall(r"Used (\d+) registers", log)[0])
    static_shared = sum(map(int, re.findall(r"(\d+) bytes smem", log)))
    blocks = blocks_per_sm(regs, target.block, static_shared + target.dynamic_shared)
    return Build(regs, blocks, traffic(sass, "STL|LDL"), traffic(sass, "STS|LDS"))


def capped(ptx: str, target: Target, pragma: str = "") -> str:
    entry = re.search(rf"\.entry {re.escape(target.kernel)}\([^{{]*", ptx)
    assert entry, f"{target.kernel} is not in {target.module}"
    head = re.sub(r"\.(maxntid|reqntid|minnctapersm|maxnreg)[^\n]*\n", "", entry[0])
    bounds = f".maxntid {target.block}\n.maxnreg {target.max_regs}\n"
    return f"{ptx[: entry.start()]}{head}{bounds}{{{pragma}{ptx[entry.end() + 1 :]}"


def by_regroom(regroom: Path, module: Path, target: Target, tools: Path, strategy: str) -> str:
    return run(
        regroom, "compile", module, "--mcpu", "sm_80", "--function", target.kernel,
        "--block", target.block, "--dynamic-shared", target.dynamic_shared,
        "--max-regs", target.max_regs, "--ptxas", tools / "ptxas", "--strategy", strategy, "-o", "-",
    ).stdout  # fmt: skip


def plain_ptx(module: Path) -> str:
    """Triton's IR names no target, and Triton takes `debug` off the `.target` line before it assembles."""
    ptx = run("llc-22", "-O3", "-march=nvptx64", "-mcpu=sm_80", module, "-o", "-").stdout
    return re.sub(r"(?m)^(\.target .*), debug$", r"\1", ptx, count=1)


def plain_build_seconds(module: Path, target: Target, tools: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        Path(scratch, "k.ptx").write_text(plain_ptx(module))
        run(tools / "ptxas", "-arch=sm_80", "-e", target.kernel, Path(scratch, "k.ptx"), "-o", Path(scratch, "k.cubin"))
        return time.perf_counter() - start


def read_targets(path: Path) -> list[Target]:
    rows = csv.DictReader(path.read_text().splitlines(), delimiter="\t")
    return [
        Target(row["module"], int(row["block"]), int(row["dynamic_shared"]), int(row["max_regs"]), row["kernel"])
        for row in rows
    ]


def nvidias_builds(ptx: str, target: Target, tools: Path) -> dict[str, Build]:
    """Returns the build under a plain cap, and the one with the pragma unless ptxas refuses that."""
    builds = {"cap": assemble(capped(ptx, target), target, tools)}
    try:
        builds["pragma"] = assemble(capped(ptx, target, '\n.pragma "enable_smem_spilling";'), target, tools)
    except subprocess.CalledProcessError as refusal:
        if "not allowed" not in refusal.stderr:
            raise
    return builds


def compare(target: Target, corpus: Path, regroom: Path | None, strategy: str, totals: Totals) -> None:
    """Builds one target in every way, prints its row, and adds it to the totals."""
    tools = corpus / "bin"
    module = corpus / "ir" / f"{target.module}.ll"
    ptx = re.sub(r"\.version \S+", ".version 8.8", plain_ptx(module), count=1)
    free = assemble(ptx, target, tools)
    builds = nvidias_builds(ptx, target, tools)

    step = builds["cap"].blocks
    reach_the_step = [build for build in builds.values() if build.blocks >= step]
    better = min(reach_the_step, key=lambda build: (build.local, build.shared))
    nvidias_local = max(0, better.local - free.local)
    totals.nvidias_local += nvidias_local
    totals.nvidias_shared += better.shared - free.shared

    verdict = ""
    timing = ""
    if regroom:
        try:
            start = time.perf_counter()
            rewritten = by_regroom(regroom, module, target, tools, strategy)
            timing = f"search {(time.perf_counter() - start) / plain_build_seconds(module, target, tools):.1f}x"
            ours = assemble(rewritten, target, tools)
        except subprocess.CalledProcessError as error:
            our_local = nvidias_local
            verdict = "FAILED " + error.stderr.strip()[:200]
        else:
            builds["regroom"] = ours
            totals.our_shared += ours.shared - free.shared
            our_local = max(0, ours.local - free.local)
            if ours.blocks < step:
                verdict = "MISSES THE STEP"
            elif our_local > nvidias_local:
                verdict = "WORSE"
        totals.our_local += our_local
        if verdict:
            totals.failures += 1

    head = f"{target.module:24}{target.kernel[:16]:18}free {free.regs}/{free.blocks}"
    cells = [
        f"{name} {build.regs}/{build.blocks}/{build.local - free.local}/{build.shared - free.shared}"
        for name, build in builds.items()
    ]
    print(head, *cells, timing, verdict, sep="  ")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the folder that build.sh filled")
    parser.add_argument("--regroom", type=Path, help="the binary; without it, NVIDIA's figures alone")
    parser.add_argument("--targets", type=Path, default=Path(__file__).with_name("targets.tsv"))
    parser.add_argument("--strategy", default="best", help="regroom's --strategy")
    args = parser.parse_args()

    totals = Totals()
    print("regs/blocks/local/shared traffic")
    for target in read_targets(args.targets):
        compare(target, args.corpus, args.regroom, args.strategy, totals)

    if not args.regroom:
        print(f"local traffic left by NVIDIA's better way: {totals.nvidias_local} bytes")
        return 0
    print(
        f"local traffic left: regroom {totals.our_local}, NVIDIA's better way {totals.nvidias_local} bytes;",
        f"{totals.failures} targets fail",
    )
    print(f"shared traffic added: regroom {totals.our_shared}, NVIDIA's better way {totals.nvidias_shared} bytes")
    return 1 if totals.failures or 2 * totals.our_local > totals.nvidias_local else 0


if __name__ == "__main__":
    sys.exit(main())
