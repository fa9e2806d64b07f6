#!/usr/bin/env python3
"""Holds the spills that the simulator has run against those that the machine code runs.

    regroom experiment run MANIFEST --runner gpgpu-sim --out OUT
    spill_counts.py MANIFEST OUT --regroom target/release/regroom

The machine code's side owes nothing to regroom's placement. This script reads nvdisasm's listing, and follows some threads
through it with the job's arguments, computing only the integers that steer them. The simulator's side is its count for each
line of PTX. Both are bytes for each thread. A build is left out if loaded data decides which spills it runs.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from math import gcd, prod
from pathlib import Path
from typing import Any

MASK = 0xFFFFFFFF
# From sm_70 to sm_89, the arguments start here in the first bank of constants.
ARGUMENTS = 0x160
SOME_ADDRESS = 0x100000
SAMPLES = 8
LINE = re.compile(r"^(\S+):$|/\*[0-9a-f]{4,}\*/\s+(?:@(!?\w+) )?\s*([\w.]+)(.*);", re.MULTILINE)
COMPARISONS = {"LT": (-1,), "LE": (-1, 0), "EQ": (0,), "NE": (-1, 1), "GE": (0, 1), "GT": (1,)}

Json = dict[str, Any]


class Unknown(Exception):
    """The value depends on memory or on floats."""


@dataclass
class Instruction:
    guard: str
    name: str
    modifiers: list[str]
    operands: list[str]
    is_spill: bool


def parse(listing: str) -> tuple[list[Instruction], dict[str, int]]:
    code: list[Instruction] = []
    labels = {}
    for label, guard, opcode, rest in LINE.findall(listing):
        if label:
            labels[label] = len(code)
            continue
        name, *modifiers = opcode.split(".")
        operands = [operand.strip().removesuffix(".reuse") for operand in rest.split("(*")[0].split(",")]
        code.append(Instruction(guard or "PT", name, modifiers, operands, "SpillRefill" in rest))
    return code, labels


def signed(value: int, bits: int = 32) -> int:
    return value - (value >> (bits - 1) << bits)


def truth_table(table: int, inputs: list[int]) -> int:
    result = 0
    for row in range(8):
        if table >> row & 1:
            a, b, c = (value if row >> (2 - place) & 1 else ~value for place, value in enumerate(inputs))
            result |= a & b & c
    return result


class Thread:
    def __init__(self, known: dict[str, int]) -> None:
        self.known = known | {"RZ": 0, "URZ": 0, "SRZ": 0, "PT": 1, "UPT": 1}

    def value(self, operand: str) -> int:
        if operand[0] == "!":
            return 1 - self.value(operand[1:])
        if operand[0] in "-~":
            return (~self.value(operand[1:]) + (operand[0] == "-")) & MASK
        if operand[0].isdigit():
            return int(operand, 0)
        if operand not in self.known:
            raise Unknown
        return self.known[operand]

    def forget(self, instruction: Instruction) -> None:
        first, *rest = instruction.operands
        is_double = instruction.name in ("DADD", "DMUL", "DFMA", "CS2R") or {"64", "WIDE", "F64"} & {
            *instruction.modifiers
        }
        names = [first] + [operand for operand in rest[:2] if re.fullmatch(r"U?P\d", operand)]
        if register := re.fullmatch(r"(U?R)(\d+)", first):
            words = 4 if "128" in instruction.modifiers else 2 if is_double else 1
            names += [f"{register[1]}{int(register[2]) + word}" for word in range(words)]
        elif instruction.name in ("LOP3", "ULOP3", "SHFL"):
            names.append(rest[0])
        elif first == "PR":
            names += [f"P{number}" for number in range(7)]
        for name in names:
            if name not in ("RZ", "URZ", "PT", "UPT"):
                self.known.pop(name, None)

    def run(self, instruction: Instruction) -> None:
        try:
            results = self.results(instruction)
        except Unknown:
            results = {}
        self.forget(instruction)
        self.known |= {name: value & MASK for name, value in results.items() if name not in ("RZ", "URZ", "PT", "UPT")}

    def results(self, instruction: Instruction) -> dict[str, int]:
        name, modifiers = instruction.name.removeprefix("U"), instruction.modifiers
        result, *rest = instruction.operands
        value = self.value
        extend = (lambda number: number) if "U32" in modifiers else signed
        match name, rest:
            case "CS2R", ["SRZ"]:
                return {result: 0, following(result): 0}
            case "LDC", [source] if "64" in modifiers:
                return {result: value(source), following(result): value(following(source))}
            case "MOV" | "LDC" | "S2R" | "S2UR" | "R2UR", [source]:
                return {result: value(source)}
            case "IADD3", [carry, a, b, c] if not modifiers:
                # A subtraction carries as the addition of the complement and 1.
                total = sum(MASK + 1 - value(x[1:]) if x[0] == "-" and x[1] != "0" else value(x) for x in (a, b, c))
                return {result: total, carry: total >> 32 & 1}
            case "IADD3", [*inputs] if len(inputs) == (5 if modifiers else 3):
                return {result: sum(map(value, inputs))}
            case "IMAD", [a, b, c] if "WIDE" in modifiers:
                total = extend(value(a)) * extend(value(b)) + value(c) + (value(following(c)) << 32)
                return {result: total, following(result): total >> 32}
            case "IMAD", [a, b, c, *carry] if "HI" not in modifiers and "WIDE" not in modifiers:
                return {result: value(a) * value(b) + value(c) + sum(map(value, carry))}
            case "LEA", [a, b, shift] if not modifiers:
                return {result: (value(a) << value(shift)) + value(b)}
            case "IMNMX", [a, b, is_least]:
                return {result: (min if value(is_least) else max)(extend(value(a)), extend(value(b)))}
            case "SEL", [a, b, condition]:
                return {result: value(a if value(condition) else b)}
            case "SHF", [low, amount, high] if "W" not in modifiers:
                pair = value(high) << 32 | value(low)
                pair = signed(pair, 64) if {"S32", "S64"} & {*modifiers} else pair
                pair = pair << value(amount) if "L" in modifiers else pair >> value(amount)
                return {result: pair >> 32 if "HI" in modifiers else pair}
            case "LOP3", [*register, a, b, c, table, _]:
                bits = truth_table(value(table), [value(a), value(b), value(c)]) & MASK
                return {register[0]: bits, result: int(bits != 0)} if register else {result: bits}
            case "PLOP3", [_, a, b, c, table, _]:
                return {result: truth_table(value(table), [value(a), value(b), value(c)]) & 1}
            case "ISETP", [_, a, b, other, *low]:
                left, right = extend(value(a)), extend(value(b))
                order = (left > right) - (left < right)
                holds = value(low[0]) if low and order == 0 else int(order in COMPARISONS[modifiers[0]])
                return {result: holds | value(other) if "OR" in modifiers else holds & value(other)}
        return {}

    def follow(self, code: list[Instruction], labels: dict[str, int]) -> Counter[str]:
        """Returns the bytes that the thread's spills move. It keeps what it spills, since that may be a counter."""
        moved: Counter[str] = Counter()
        place = 0
        while True:
            instruction = code[place]
            place += 1
            if instruction.name in ("BRA", "EXIT") or (instruction.name == "CALL" and ".L" in instruction.operands[-1]):
                target = len(code) if instruction.name == "EXIT" else labels[instruction.operands[-1][2:-1]]
                try:
                    conditions = [instruction.guard, *instruction.operands[:-1]]
                    if "DIV" not in instruction.modifiers and all(self.value(condition) for condition in conditions):
                        place = target
                except Unknown:
                    place = self.skip(code, labels, place, target)
                if place == len(code):
                    return moved
            elif not instruction.is_spill and instruction.guard.lstrip("!") not in self.known:
                self.forget(instruction)
            elif self.value(instruction.guard):
                if instruction.is_spill:
                    moved["shared" if instruction.name[-1] == "S" else "local"] += self.spill(instruction)
                else:
                    self.run(instruction)

    def skip(self, code: list[Instruction], labels: dict[str, int], place: int, target: int) -> int:
        """Passes over both ways of a branch whose condition is unknown, which must have no spills."""
        if target < place:
            target, place = place, target
        while place < target:
            instruction = code[place]
            if instruction.is_spill:
                raise Unknown
            if instruction.name == "BRA":
                target = max(target, labels[instruction.operands[-1][2:-1]])
            self.forget(instruction)
            place += 1
        return target

    def spill(self, instruction: Instruction) -> int:
        is_store = instruction.name.startswith("ST")
        address, register = instruction.operands if is_store else reversed(instruction.operands)
        offset = int(found[0], 0) if (found := re.search(r"0x\w+", address)) else 0
        words = 4 if "128" in instruction.modifiers else 2 if "64" in instruction.modifiers else 1
        for word in range(words):
            slot = f"{instruction.name[-1]}{offset + 4 * word}"
            source, destination = (register, slot) if is_store else (slot, register)
            self.known.pop(destination, None)
            if source in self.known:
                self.known[destination] = self.known[source]
            register = following(register)
        return 4 * words


def following(operand: str) -> str:
    """Returns the upper half of a pair."""
    if operand.startswith("c["):
        return f"{operand[:7]}{int(operand[7:-1], 0) + 4:#x}]"
    return re.sub(r"\d+", lambda number: str(int(number[0]) + 1), operand)


def constants(job: Json) -> dict[str, int]:
    """Returns the launch and the arguments. An argument is taken to be aligned as far as its size allows, up to 8."""
    bank = bytearray(ARGUMENTS)
    bank[:24] = b"".join(size.to_bytes(4, "little") for size in job["block"] + job["grid"])
    for argument in job["arguments"]:
        bank += bytes(-len(bank) % gcd(len(argument["bytes"]), 8))
        start = len(bank)
        bank += bytes(argument["bytes"])
        for offset, _ in argument["pointers"]:
            bank[start + offset : start + offset + 8] = SOME_ADDRESS.to_bytes(8, "little")
    return {f"c[0x0][{at:#x}]": int.from_bytes(bank[at : at + 4], "little") for at in range(0, len(bank), 4)}


def in_machine_code(folder: Path) -> dict[str, float]:
    job, cubin = json.loads((folder / "job.json").read_bytes()), folder / "kernel.cubin"
    code, labels = parse(subprocess.run(["nvdisasm", "-c", cubin], capture_output=True, text=True, check=True).stdout)
    if not any(instruction.is_spill for instruction in code):
        return {"local": 0, "shared": 0}
    launch = constants(job)
    moved: Counter[str] = Counter()
    for sample in range(SAMPLES):
        known = dict(launch)
        for register, sizes in ("SR_TID", job["block"]), ("SR_CTAID", job["grid"]):
            number = (2 * sample + 1) * prod(sizes) // (2 * SAMPLES)
            for axis, size in zip("XYZ", sizes):
                number, known[f"{register}.{axis}"] = divmod(number, size)
        moved += Thread(known).follow(code, labels)
    return {space: moved[space] / SAMPLES for space in ("local", "shared")}


def in_simulator(folder: Path) -> dict[str, float]:
    job, lines = json.loads((folder / "job.json").read_bytes()), (folder / "kernel.ptx").read_text().splitlines()
    moved: Counter[str] = Counter()
    for row in (folder / "gpgpu_inst_stats.txt").read_text().splitlines()[1:]:
        _, number, _, threads, _, _, _, shared_warps, *_ = row.split()
        line = lines[int(number) - 1]
        if access := re.search(r"(local|shared)\.b(\d+) .*__regroom_(shared_)?spills", line):
            # The count of threads includes those whose guard is false.
            count = 32 * int(shared_warps) if "@" in line else int(threads)
            moved[access[1]] += count * int(access[2]) // 8
    return {space: moved[space] / prod(job["block"] + job["grid"]) for space in ("local", "shared")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("out", type=Path)
    parser.add_argument("--regroom", default="regroom")
    parser.add_argument("--binaries", type=Path, help="a folder that `experiment prepare --runner cuda` has filled")
    arguments = parser.parse_args()

    def key(run: Json) -> tuple[str, ...]:
        return run["kernel"], run["block"], run["goal"], run["variant"]

    errors, left_out, seen = [], 0, set()
    with tempfile.TemporaryDirectory() as scratch:
        binaries = arguments.binaries or Path(scratch)
        if not arguments.binaries:
            command = [
                arguments.regroom,
                "experiment",
                "prepare",
                arguments.manifest,
                "--runner",
                "cuda",
                "--out",
                scratch,
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        on_gpu = {key(run): run["job"] for run in json.loads((binaries / "plan.json").read_bytes())["runs"]}
        for run in json.loads((arguments.out / "results.json").read_bytes())["runs"]:
            # The variant `local` has another binary on a GPU.
            if not run["cycles"] or run["job"] in seen or run["variant"] == "local":
                continue
            seen.add(run["job"])
            simulated = in_simulator(arguments.out / "jobs" / run["job"])
            try:
                real = in_machine_code(binaries / "jobs" / on_gpu[key(run)])
            except Unknown:
                print(*key(run), "depends on its data", run["status"], sep="\t")
                left_out += 1
                continue
            if sum(real.values()) + sum(simulated.values()) > 0:
                errors.append(sum(abs(simulated[space] - real[space]) for space in real) / max(sum(real.values()), 4))
                counts = [f"{space} {simulated[space]:.0f} of {real[space]:.0f}" for space in real]
                print(*key(run), *counts, f"{errors[-1]:.1%}", run["status"], sep="\t")
    if not errors:
        return 1
    print(f"{len(errors)} builds spill and can be followed, and {left_out} more depend on their data.")
    print(
        f"{errors.count(0)} are exact. The mean error is {statistics.mean(errors):.1%}, and the worst {max(errors):.1%}."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
