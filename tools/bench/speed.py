#!/usr/bin/env python3
"""Measures regroom's speed, memory and scaling, each as a ratio within one run. Exits with 1 if a target is missed."""

import argparse
import csv
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import synthetic

LLC = ["llc-22", "-march=nvptx64", "-mcpu=sm_80"]
STOP = "-stop-after=stack-frame-layout"
MEGABYTE = 1e6
LIBRARIES = [
    "libs/nvidia/cu13/lib/libcurand.so.10",
    "libs/nvidia/cu13/lib/libcublas.so.13",
    "llama/lib/libggml-cuda.so",
]

Command = list[str | Path]


@dataclass
class Cost:
    """The CPU time and the memory are the process's own, without its children's."""

    wall: float
    cpu: float
    peak_bytes: int


def high_water_mark(pid: int) -> int:
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return 0


def measure(command: Command) -> Cost:
    start = time.perf_counter()
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        # The process is left a zombie until its own times have been read.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
            peak = max(peak, high_water_mark(process.pid))
            time.sleep(0.002)
        wall = time.perf_counter() - start
        user, system = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    if process.returncode != 0:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Cost(wall, (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), peak)


def cpu_with_tools(command: Command, **variables: str) -> float:
    """Returns the CPU time of a command and of all that it runs, which other load on the machine hardly changes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True, env=os.environ | variables
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def walls(commands: list[Command], rounds: int) -> list[list[float]]:
    """Returns a row of times for each round. The commands take turns, so that a busy moment hits them alike."""

    def wall(command: Command) -> float:
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start

    return [[wall(command) for command in commands] for _ in range(rounds)]


def median_walls(commands: list[Command], rounds: int) -> list[float]:
    return [statistics.median(column) for column in zip(*walls(commands, rounds), strict=True)]


def settings_entry(target: dict[str, str]) -> str:
    keys = "".join(f"{key} = {target[key]}\n" for key in ["block", "dynamic_shared", "max_regs"])
    return f'[[kernel]]\nmatch = "{target["kernel"]}"\n{keys}'


@dataclass
class Benchmarks:
    """Each part that `--only` can name is a method."""

    regroom: Path
    corpus: Path
    scratch: Path
    least_seconds: float
    missed: int = 0

    def judge(self, line: str, is_met: bool) -> None:
        if not is_met:
            self.missed += 1
            line += "  MISSED"
        print(line, flush=True)

    def analyze(self, module: Path, ptxas: str | Path = "none") -> Command:
        return [self.regroom, "analyze", module, "--mcpu", "sm_80", "--ptxas", ptxas]

    def overhead(self) -> None:
        print("analyze, as a multiple of llc -stop-after (at most 1.15); then with ptxas, and llc plus ptxas -v")
        ptxas = self.corpus / "bin/ptxas"
        ptx = self.scratch / "out.ptx"
        for module in sorted(path for path in self.corpus.glob("ir/*.ll") if path.stem != "lib_libclc"):
            stop: Command = [*LLC, STOP, module, "-o", "-"]
            base = median_walls([stop], 5)[0]
            if base < self.least_seconds:
                continue
            ours = statistics.median(ours / llc for llc, ours in walls([stop, self.analyze(module)], 21))
            # A library has no kernel, so ptxas would drop all of it unless it is asked for an object.
            kind = ["-c"] if module.stem.startswith("lib_") else []
            today: list[Command] = [
                [*LLC, module, "-o", ptx],
                [ptxas, "-arch=sm_80", *kind, "-v", ptx, "-o", os.devnull],
            ]
            llc, both, plain, assembling = median_walls([stop, self.analyze(module, ptxas), *today], 3)
            ratios = f"{ours:5.2f} {both / llc:6.2f} {(plain + assembling) / llc:6.2f}"
            self.judge(f"  {module.stem:26}{base:6.2f} s {ratios}", ours <= 1.15)

    def libclc(self) -> None:
        module = self.corpus / "ir/lib_libclc.ll"
        mir = self.scratch / "libclc.mir"
        base = measure([*LLC, STOP, module, "-o", mir])
        ours = measure(self.analyze(module))
        self.judge(
            f"lib_libclc: {ours.wall / base.wall:.2f} times llc's {base.wall:.0f} s", ours.wall <= 1.15 * base.wall
        )
        self.memory_of(mir, ours)
        self.throughput_of(mir)

    def memory_of(self, mir: Path, cost: Cost) -> None:
        size = mir.stat().st_size / MEGABYTE
        peak = cost.peak_bytes / MEGABYTE
        line = f"  memory: {peak:.0f} MB for {size:.0f} MB of MIR, {peak / (5 * size + 100):.2f} of the allowance"
        self.judge(line, peak <= 5 * size + 100)

    def throughput_of(self, mir: Path) -> None:
        one, every = median_walls([["taskset", "-c", "0", *self.analyze(mir)], self.analyze(mir)], 5)
        rate = mir.stat().st_size / MEGABYTE / one
        self.judge(
            f"  {rate:.0f} MB/s on one core (at least 50); all cores are {one / every:.2f} times as fast", rate >= 50
        )

    def throughput(self) -> None:
        """Times the whole command, so the start of the process and the report count too."""
        print("analyze on MIR: the functions of the corpus's kernels, ten times over")
        modules = [path for path in sorted(self.corpus.glob("ir/*.ll")) if not path.stem.startswith("lib_")]
        texts = [subprocess.check_output([*LLC, STOP, module, "-o", "-"], text=True) for module in modules]
        mir = self.scratch / "kernels.mir"
        mir.write_text("".join(text[text.index("---\nname:") :] for text in texts) * 10)
        self.throughput_of(mir)
        self.memory_of(mir, measure(self.analyze(mir)))

    def ptx_throughput(self) -> None:
        """Times the whole command. The fastest run counts, since other load on the machine can only slow one down."""
        print("analyze on PTX, on one core: MB/s (at least 50, or 40 where it finds lifetimes),")
        print("and memory as a multiple of the file (at most 10)")
        largest = max(self.corpus.glob("stage/llama/*.ptx"), key=lambda path: path.stat().st_size)
        for module in [*sorted(self.corpus.glob("ptx/ggml_*.ptx")), largest]:
            command: Command = ["taskset", "-c", "0", self.regroom, "analyze", module, "--ptxas", "none"]
            size = module.stat().st_size
            rate = size / MEGABYTE / min(seconds for (seconds,) in walls([command], 21))
            memory = measure(command).peak_bytes / size
            line = f"  {module.stem:26}{size / MEGABYTE:5.1f} MB {rate:5.0f} {memory:5.1f}"
            has_lifetimes = b"The shared arrays of" in subprocess.run(command, check=True, capture_output=True).stdout
            least_rate = 40 if has_lifetimes else 50
            self.judge(line + (" with lifetimes" if has_lifetimes else ""), rate >= least_rate and memory <= 10)

    def binaries(self) -> None:
        for library in LIBRARIES:
            path = self.corpus / library
            analyze: Command = [self.regroom, "analyze", path]
            commands: list[Command] = [analyze, [*analyze, "--format", "html"], ["cuobjdump", "-res-usage", path]]
            ours, page, theirs = median_walls(commands, 5)
            self.judge(f"{path.name}: {ours:.2f} s, {ours / theirs:.2f} times cuobjdump's", ours <= 2 * theirs)
            # cuobjdump reads the other libraries in about the time that nvdisasm takes to start.
            is_met = page <= 5 * theirs or not library.startswith("llama")
            self.judge(f"  its page: {page:.2f} s, {page / theirs:.2f} times cuobjdump's", is_met)

    def explain(self) -> None:
        """Needs cuxray and NVIDIA's tools on the path."""
        for name in ["nvcc_cub_scan_select", "ggml_attention_mma"]:
            cubin = self.scratch / f"{name}.cubin"
            ptxas: Command = ["ptxas", "-arch=sm_80", "-lineinfo", self.corpus / "ptx" / f"{name}.ptx", "-o", cubin]
            subprocess.run(ptxas, check=True)
            listed = subprocess.run(
                [self.regroom, "analyze", cubin, "--format", "json"], check=True, capture_output=True
            )
            kernels = [function for function in json.loads(listed.stdout)["functions"] if function["kernel"]]
            largest = max(kernels, key=lambda kernel: kernel["ptxas"]["registers"])["name"]

            explain: Command = [self.regroom, "analyze", cubin, "--explain", "--function"]
            every, one, theirs = median_walls(
                [[*explain, "*"], [*explain, largest], ["cuxray", "report", "--no-cache", cubin]], 3
            )
            line = f"{name}: {len(kernels)} kernels in {every:.2f} s, {every / theirs:.2f} times cuxray's"
            self.judge(f"{line}; the one with the most registers in {one / every:.2f} of that", every <= theirs / 2)

    def wrapper(self) -> None:
        arguments: Command = ["-mcpu=sm_80", Path(__file__).parents[2] / "examples/saxpy.ll", "-o", "-"]
        plain, ours = median_walls([["llc-22", *arguments], [self.regroom, "llc", *arguments]], 60)
        self.judge(
            f"regroom llc adds {(ours - plain) * 1000:.0f} ms (at most 30) to {plain * 1000:.0f} ms",
            ours - plain <= 0.03,
        )

    def scaling(self) -> None:
        print("ten times the input, as a multiple of our own CPU time and memory (at most 13)")
        shapes = {
            "functions, 200 to 2,000": [(200, 250, 10), (2000, 250, 10)],
            "instructions, to 500,000": [(1, 50_000, 3), (1, 500_000, 3)],
            "blocks, to 20,000": [(1, 50_000, 2000), (1, 500_000, 20_000)],
        }
        goal = ["--mcpu", "sm_80", "--max-regs", "40", "--strategy", "demote", "--ptxas", "none", "-o", os.devnull]
        jobs: dict[str, Callable[[Path], Command]] = {
            "analysis": self.analyze,
            "planning": lambda mir: [self.regroom, "compile", mir, *goal],
        }
        for job, command in jobs.items():
            for shape, sizes in shapes.items():
                costs = []
                for size in sizes:
                    mir = self.scratch / "synthetic.mir"
                    mir.write_text(synthetic.module(*size, has_block=job == "planning"))
                    # We take the median, because a virtual machine charges the first run for its fresh pages.
                    runs = [measure(command(mir)) for _ in range(5)]
                    costs.append((statistics.median(run.cpu for run in runs), max(run.peak_bytes for run in runs)))
                slower, larger = (large / small for small, large in zip(*costs, strict=True))
                line = f"  {job}, {shape:26} time {slower:5.1f} ({costs[1][0]:.2f} s)  memory {larger:4.1f}"
                self.judge(line, max(slower, larger) <= 13)

    def overlay(self) -> None:
        print("--overlay on ten times the input, as a multiple of the CPU time (at most 15)")
        module = self.scratch / "arrays.ptx"
        command: Command = [self.regroom, "compile", module, "--overlay", "--ptxas", "none", "-o", os.devnull]
        for sizes in [[(200, 400), (2000, 4000)], [(10, 2000), (10, 20_000)], [(200, 4000), (2000, 4000)]]:
            seconds = []
            for size in sizes:
                module.write_text(synthetic.arrays_in_turn(*size))
                seconds.append(statistics.median(cpu_with_tools(command) for _ in range(5)))
            small, large = seconds
            line = f"  arrays and blocks {sizes[0]} to {sizes[1]}: {small:.2f} s, {large:.2f} s, {large / small:.1f}"
            self.judge(line, large <= 15 * small)

    def modules_from_ir(self) -> None:
        self.modules("ll")

    def modules_from_ptx(self) -> None:
        self.modules("ptx")

    def modules(self, language: str) -> None:
        print(
            f"ten times the functions in a .{language} file, as a multiple of the CPU time with the tools (at most 13)"
        )
        module = self.scratch / f"module.{language}"
        ptxas = self.corpus / "bin/ptxas"
        compiling: Command = [self.regroom, "compile", module, "--mcpu", "sm_80", "-o", os.devnull]
        demoting: Command = [*compiling, "--max-regs", "48", "--strategy", "demote"]
        jobs: list[tuple[str, Callable[[int], str], int, Command]] = [
            ("--auto", synthetic.separate_kernels, 200, [*compiling, "--auto", "--ptxas", ptxas]),
            ("one callee", synthetic.kernels_with_one_callee, 20, [*demoting, "--ptxas", ptxas]),
            ("one callee, no ptxas", synthetic.kernels_with_one_callee, 200, [*demoting, "--ptxas", "none"]),
            ("--explain, a chain", synthetic.chain_of_calls, 1000, [*self.analyze(module), "--explain"]),
        ]
        for job, generate, count, command in jobs:
            seconds = []
            for functions in [count, 10 * count]:
                ir = self.scratch / "module.ll"
                ir.write_text(generate(functions))
                if module != ir:
                    subprocess.run([*LLC, ir, "-o", module], check=True)
                seconds.append(cpu_with_tools(command))
            small, large = seconds
            line = f"  {job:22}{count:5}:{small:7.2f} s {10 * count:6}:{large:7.2f} s {large / small:5.1f}"
            self.judge(line, large <= 13 * small)

    def rebuild(self) -> None:
        print("regroom ptxas, as a multiple of ptxas's CPU time: with an empty cache, and again (at most 1.3)")
        ptxas = self.corpus / "bin/ptxas"
        ptx = self.scratch / "module.ptx"
        arguments: Command = ["-arch=sm_80", ptx, "-o", os.devnull]
        ours: Command = [self.regroom, "ptxas", "--regroom-ptxas", ptxas, "--regroom-strict", *arguments]
        with (Path(__file__).parents[1] / "corpus/targets.tsv").open() as table:
            targets = list(csv.DictReader(table, delimiter="\t"))

        for module in sorted({target["module"] for target in targets}):
            # Triton takes this mark off too, since it would make ptxas build for debugging.
            assembly = subprocess.check_output([*LLC, self.corpus / f"ir/{module}.ll", "-o", "-"], text=True)
            ptx.write_text(assembly.replace(", debug\n", "\n", 1))
            settings = self.scratch / "regroom.toml"
            entries = [settings_entry(target) for target in targets if target["module"] == module]
            settings.write_text("version = 1\n" + "".join(entries))

            variables = {"REGROOM_CONFIG": str(settings), "REGROOM_CACHE": str(self.scratch / "cache")}
            first = cpu_with_tools(ours, **variables)
            pairs = [(cpu_with_tools([ptxas, *arguments]), cpu_with_tools(ours, **variables)) for _ in range(5)]
            plain = statistics.median(plain for plain, _ in pairs)
            again = statistics.median(again / plain for plain, again in pairs)
            self.judge(f"  {module:26}{plain:6.2f} s {first / plain:5.1f} {again:5.2f}", again <= 1.3)


def main() -> int:
    parts = ["wrapper", "overhead", "throughput", "ptx_throughput", "binaries", "explain", "scaling"]
    parts += ["modules_from_ir", "modules_from_ptx", "overlay", "rebuild", "libclc"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that tools/corpus/build.sh filled")
    parser.add_argument("--regroom", type=Path, required=True, help="a release build")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="libclc takes some seven minutes")
    parser.add_argument("--least", type=float, default=0.3, help="skip modules that take llc fewer seconds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks = Benchmarks(arguments.regroom.resolve(), arguments.corpus, Path(scratch), arguments.least)
        for part in arguments.only:
            getattr(benchmarks, part)()
    return 1 if benchmarks.missed else 0


if __name__ == "__main__":
    sys.exit(main())
