#!/usr/bin/env python3
"""Compares regroom with NVIDIA's register cap and spilling pragma on an A100, from nvdisasm's listings.

A target is a module (DIR/ptx/NAME.ptx, or else DIR/ir/NAME.ll) and a cap. If the kernel is within the cap already, and
spills, the job is to remove those spills at the same occupancy.

A build's score is its instructions as a multiple of the untouched build's, with each loop counted as eight trips. Each
word of local traffic or of added global traffic is charged 8 more, and each added word of shared traffic 1 more. It
stands in for time at equal occupancy. Exits 0 when regroom reaches every step, never scores over 1% worse than
NVIDIA's better way, and the geometric mean of their ratios is at most --aim.
"""

import argparse
import csv
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import sass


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
    cost: Counter[str]

    def score(self, free: "Build") -> float:
        far = self.cost["local"] + max(0, self.cost["other"] - free.cost["other"])
        near = max(0, self.cost["shared"] - free.cost["shared"])
        return (self.cost["instructions"] + 8 * far / 4 + near / 4) / free.cost["instructions"]


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=True)


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def blocks_per_sm(regs: int, block: int, shared_bytes: int) -> int:
    warps = round_up(block, 32) // 32
    by_regs = 16384 // round_up(regs * 32, 256) * 4 // warps
    by_shared = 167936 // round_up(shared_bytes + 1024, 128)
    return min(32, 64 // warps, by_regs, by_shared)


def assemble(ptx: str, target: Target, tools: Path) -> Build:
    with tempfile.TemporaryDirectory() as scratch:
        source, cubin = Path(scratch, "k.ptx"), Path(scratch, "k.cubin")
        source.write_text(ptx)
        log = run(tools / "ptxas", "-arch=sm_80", "-v", "-e", target.kernel, source, "-o", cubin).stderr
        listing = run(tools / "nvdisasm", "-c", cubin).stdout
    regs = int(re.findall(r"Used (\d+) registers", log)[0])
    static_shared = sum(map(int, re.findall(r"(\d+) bytes smem", log)))
    blocks = blocks_per_sm(regs, target.block, static_shared + target.dynamic_shared)
    return Build(regs, blocks, sass.cost(listing))


def capped(ptx: str, target: Target, pragma: str = "") -> str:
    entry = re.search(rf"\.entry {re.escape(target.kernel)}\([^{{]*", ptx)
    assert entry, f"{target.kernel} is not in {target.module}"
    head = re.sub(r"\.(maxntid|reqntid|minnctapersm|maxnreg)[^\n]*\n", "", entry[0])
    bounds = f".maxntid {target.block}\n.maxnreg {target.max_regs}\n"
    return f"{ptx[: entry.start()]}{head}{bounds}{{{pragma}{ptx[entry.end() + 1 :]}"


def by_regroom(regroom: Path, module: Path, target: Target, tools: Path, strategy: str) -> str:
    return run(
        regroom, "compile", module, "--mcpu", "sm_80", "--function", target.kernel, "--opts-in",
        "--block", target.block, "--dynamic-shared", target.dynamic_shared,
        "--max-regs", target.max_regs, "--ptxas", tools / "ptxas", "--strategy", strategy, "-o", "-",
    ).stdout  # fmt: skip


def plain_ptx(module: Path) -> str:
    """Triton's IR names no target, and Triton takes `debug` off the `.target` line before it assembles."""
    if module.suffix == ".ptx":
        return module.read_text()
    ptx = run("llc-22", "-O3", "-march=nvptx64", "-mcpu=sm_80", module, "-o", "-").stdout
    ptx = re.sub(r"\.version \S+", ".version 8.8", ptx, count=1)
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


def compare(target: Target, corpus: Path, regroom: Path, strategy: str) -> tuple[float, bool]:
    """Builds one target in every way and prints its row. Returns regroom's score over NVIDIA's, and whether it fails."""
    tools = corpus / "bin"
    module = corpus / "ptx" / f"{target.module}.ptx"
    if not module.exists():
        module = corpus / "ir" / f"{target.module}.ll"
    ptx = plain_ptx(module)
    free = assemble(ptx, target, tools)
    builds = nvidias_builds(ptx, target, tools)
    step = builds["cap"].blocks
    nvidias = min(build.score(free) for build in builds.values() if build.blocks >= step)

    start = time.perf_counter()
    rewritten = by_regroom(regroom, module, target, tools, strategy)
    search = (time.perf_counter() - start) / plain_build_seconds(module, target, tools)
    ours = assemble(rewritten, target, tools)
    ratio = ours.score(free) / nvidias
    verdict = "MISSES THE STEP" if ours.blocks < step else "WORSE" if ratio > 1.01 else ""

    cells = [
        f"{name} {build.regs}/{build.blocks}/{build.cost['local']}/{build.score(free):.3f}"
        for name, build in {"free": free, **builds, "regroom": ours}.items()
    ]
    print(f"{target.module:26}{target.kernel[:16]:18}", *cells, f"search {search:.1f}x", verdict, sep="  ", flush=True)
    return ratio, bool(verdict)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the folder that build.sh and build-ptx.sh filled")
    parser.add_argument("--regroom", type=Path, required=True, help="the binary")
    parser.add_argument("--targets", type=Path, default=Path(__file__).with_name("targets.tsv"))
    parser.add_argument("--strategy", default="best", help="regroom's --strategy")
    parser.add_argument("--aim", type=float, default=1.0)
    args = parser.parse_args()

    print("registers/blocks/weighted local bytes/score")
    try:
        results = [compare(target, args.corpus, args.regroom, args.strategy) for target in read_targets(args.targets)]
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed: {error.stderr}")
    mean = statistics.geometric_mean(ratio for ratio, _ in results)
    failures = sum(fails for _, fails in results)
    print(f"regroom's score over NVIDIA's better way: {mean:.3f} (at most {args.aim}); {failures} targets fail")
    return 1 if failures or mean > args.aim else 0


if __name__ == "__main__":
    sys.exit(main())
