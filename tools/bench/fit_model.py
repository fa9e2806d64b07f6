#!/usr/bin/env python3
"""Fits the constants of the cost model in src/search/model.rs to simulated speeds.

    fit_model.py measure tools/bench/suite.toml CORPUS/suite.toml --out DIR > samples.json
    fit_model.py fit samples.json
    REGROOM_LOG=regroom::search::model=debug regroom compile ... 2>&1 | fit_model.py check

`measure` simulates the fitted half at each occupancy step, or the other half with --held-out. `fit` prints the error of
today's constants, and better ones. It never fits to a kernel that is held out. The formula below is a copy of regroom's,
so both `fit` and `check` fail unless it gives what regroom has logged.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parents[2]
FITTED_HALF = {
    "flux",
    "stencil",
    "blake2b",
    "tree",
    "layernorm",
    "sas cylinder Iqxy",
    "sas parallelepiped Iqxy",
    "triton layer norm",
    "clblast dgemm",
    "clblast dgemm unstaged",
    "clblast sgemm unstaged",
}
WARP = 32

Json = dict[str, Any]
Constants = dict[str, float]

# Each constant that is fitted has the value that reasoning gives, the factor by which that may be off, and its limit.
PRIORS = {
    "ISSUE_SHARE": (0.85, 1.2, 1.0),
    "MISS_SHARE": (0.5, 1.6, 1.0),
    "GATHER_BYTES": (12.0, 1.5, 32.0),
    "GATHER_HITS": (0.4, 1.6, 1.0),
    "CROWDING": (0.1, 2.0, math.inf),
    "SLAB_COST": (0.02, 2.0, math.inf),
    "LOCKSTEP": (0.3, 1.6, 1.0),
    # The simulator runs PTX in its written order, and so waits for each load that ptxas would issue in a batch. These
    # cycles take that up during a fit, so that it does not bend the other constants. regroom has no such term.
    "SIMULATOR_WAIT": (60.0, 2.0, math.inf),
}
# A prediction is usually off by this share.
USUAL_ERROR = 0.04


def miss_share(needed: float, capacity: float, constants: Constants) -> float:
    return 1 - 1 / (1 + math.pow(needed / capacity, constants["CLIFF"]))


def cycles_per_warp(entry: Json, constants: Constants) -> float:
    """This follows `Conditions::cycles_per_warp`, which has the comments."""
    conditions, addressing = entry["conditions"], entry["addressing"]
    rates, activity = conditions["rates"], conditions["activity"]
    l1, l2, dram = rates["l1"], rates["l2"], rates["dram"]
    threads = conditions["warps"] * WARP
    capacity = rates["unified_bytes"] - conditions["carve_out"]

    reloaded = past_l1 = past_l2 = 0.0
    for distance, loaded in activity["local_loaded_bytes"].items():
        needed = int(distance) * threads
        reloaded += loaded
        past_l1 += loaded * miss_share(needed, capacity, constants)
        past_l2 += loaded * miss_share(needed, max(capacity, rates["l2_bytes"]), constants)
    local_l2, local_dram = past_l1 / max(reloaded, 1), past_l2 / max(reloaded, 1)
    local_wait = local_l2 * (l2["latency"] - l1["latency"]) + local_dram * (dram["latency"] - l2["latency"])
    spilled = activity["local_stored_bytes"]

    free = max(capacity - min(activity["frame"], reloaded) * threads, 0) / rates["unified_bytes"]
    global_l2 = min(constants["MISS_SHARE"] * (1 + constants["CROWDING"] * (1 - free)), 1)
    global_wait = (1 - addressing["uniform"]) * (dram["latency"] - l1["latency"]) * constants["WAIT_SHARE"]
    coalesced = (1 - addressing["uniform"] - addressing["gathered"]) * activity["loaded_bytes"]
    gathered = addressing["gathered"] * activity["global_loads"] * constants["GATHER_BYTES"]
    loaded = coalesced + gathered
    missed = coalesced * global_l2 + gathered * (1 - constants["GATHER_HITS"] * free)
    copied = activity["copied_bytes"]

    units = max(
        activity["instructions"] / constants["SCHEDULERS"],
        activity["integers"] * constants["INTEGER_CYCLES"],
        activity["floats"] * rates["float_cycles"],
        activity["specials"] * constants["SPECIAL_CYCLES"],
    )
    units = max(
        units / constants["ISSUE_SHARE"],
        activity["doubles"] * rates["double_cycles"],
        activity["matrices"] * rates["matrix_cycles"],
    )
    cached = loaded + activity["stored_bytes"] + reloaded + spilled
    bounds = [
        units,
        WARP
        * ((activity["shared_bytes"] + copied) / constants["SHARED_BYTES_PER_CYCLE"] + cached / l1["bytes_per_cycle"]),
        WARP * max(missed + copied + past_l1, activity["stored_bytes"] + spilled) / l2["bytes_per_cycle"],
        WARP * (past_l2 + spilled * local_dram) / dram["bytes_per_cycle"],
    ]

    alone = activity["cycles"]
    alone += activity["global_waits"] * global_wait + activity["local_waits"] * local_wait
    alone += activity["global_loads"] * (1 - addressing["uniform"]) * constants.get("SIMULATOR_WAIT", 0)
    if activity["barriers"] > 0:
        alone += constants["LOCKSTEP"] * (conditions["warps_per_block"] - 1) * max(bounds)
    bounds.append(alone / conditions["warps"])
    sharpness = constants["SHARPNESS"]
    scale = conditions["scale"] * (1 + constants["SLAB_COST"] * conditions["adds_shared"])
    return float(scale * sum(bound**sharpness for bound in bounds) ** (1 / sharpness))


def todays_constants() -> Constants:
    source = (ROOT / "src/search/model.rs").read_text()
    return {name: float(value) for name, value in re.findall(r"^const (\w+): f64 = ([\d.]+);", source, re.MULTILINE)}


def logged(log: str) -> list[Json]:
    """Returns each question that the model was asked, with its answer."""
    return [json.loads(found) for found in re.findall(r'\{"conditions".*\}', log)]


def check(entries: list[Json]) -> None:
    if not entries:
        sys.exit("regroom has logged no prediction")
    constants = todays_constants()
    for entry in entries:
        cycles = cycles_per_warp(entry, constants)
        if not math.isclose(cycles, entry["cycles"], rel_tol=1e-9):
            sys.exit(
                f"this script gives {cycles} cycles, but regroom gave {entry['cycles']}; measure again, or mend it"
            )


def inline_toml(value: object, folder: Path) -> str:
    """Writes a part of a manifest, with its paths made absolute."""
    if isinstance(value, dict):
        whole = {key: str(folder / item) if key in ("source", "file") else item for key, item in value.items()}
        return "{" + ", ".join(f"{json.dumps(key)} = {inline_toml(item, folder)}" for key, item in whole.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline_toml(item, folder) for item in value) + "]"
    return json.dumps(value, ensure_ascii=False)


def measure_kernel(manifest: Json, folder: Path, arguments: argparse.Namespace) -> list[Json]:
    """Runs a manifest of one kernel and one variant, so that a build's registers tell which part of the log is its."""
    path = arguments.out / "kernel.toml"
    path.write_text("".join(f"{key} = {inline_toml(value, folder)}\n" for key, value in manifest.items()))
    command = [arguments.regroom, "experiment", "run", path, "--runner", "gpgpu-sim", "--out", arguments.out]
    variables = {**os.environ, "REGROOM_LOG": "regroom::search::model=debug", "REGROOM_CACHE": "none"}
    run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(run.stderr)
    by_registers = {entry["conditions"]["registers"]: entry for entry in logged(run.stderr)}

    untouched, *builds = json.loads((arguments.out / "results.json").read_bytes())["runs"]
    samples = []
    for build in builds:
        if build["speedup"] and build["registers"] != untouched["registers"] and build["registers"] in by_registers:
            sample = {key: build[key] for key in ("kernel", "variant", "goal", "speedup")}
            before, after = by_registers[untouched["registers"]], by_registers[build["registers"]]
            samples.append({**sample, "before": before, "after": after})
    return samples


def measure(arguments: argparse.Namespace) -> None:
    arguments.out.mkdir(parents=True, exist_ok=True)
    samples = []
    for path in arguments.manifests:
        manifest = tomllib.loads(path.read_text())
        for kernel in manifest["kernel"]:
            if (kernel["name"] in FITTED_HALF) == arguments.held_out:
                continue
            for variant in arguments.variants:
                print(f"{kernel['name']}, {variant}", file=sys.stderr)
                one = {**manifest, "kernel": [kernel], "sweep": {"steps": arguments.steps, "variants": [variant]}}
                samples += measure_kernel(one, path.resolve().parent, arguments)
    json.dump(samples, sys.stdout)


def predicted(sample: Json, constants: Constants) -> float:
    return cycles_per_warp(sample["before"], constants) / cycles_per_warp(sample["after"], constants)


def error(sample: Json, constants: Constants) -> float:
    return math.log(predicted(sample, constants) / sample["speedup"])


def loss(samples: list[Json], constants: Constants) -> float:
    """Returns how unlikely the constants are. Errors have long tails, so that one odd kernel does not decide."""
    misfit = sum(2 * math.log1p((error(sample, constants) / USUAL_ERROR) ** 2 / 3) for sample in samples)
    return misfit + sum(
        math.log(constants[name] / start, spread) ** 2 / 2 for name, (start, spread, _) in PRIORS.items()
    )


def best_constants(samples: list[Json]) -> Constants:
    """Moves one constant at a time, in ever smaller steps."""
    best = todays_constants() | {name: start for name, (start, _, _) in PRIORS.items()}
    for step in (1.3, 1.1, 1.03, 1.01):
        while True:
            moves = [best | {name: min(best[name] * by, PRIORS[name][2])} for name in PRIORS for by in (step, 1 / step)]
            move = min(moves, key=lambda constants: loss(samples, constants))
            if loss(samples, move) >= loss(samples, best):
                break
            best = move
    return best


def fit(arguments: argparse.Namespace) -> None:
    samples: list[Json] = json.loads(arguments.samples.read_bytes())
    check([sample[side] for sample in samples for side in ("before", "after")])
    today = todays_constants()
    print("| Kernel | Variant | Goal | Simulated | Predicted |\n|---|---|---|---|---|")
    for sample in samples:
        names = " | ".join(sample[key] for key in ("kernel", "variant", "goal"))
        print(f"| {names} | {sample['speedup']:.2f} | {predicted(sample, today):.2f} |")
    print(f"\nThe median error is {statistics.median(abs(error(sample, today)) for sample in samples):.1%}.")

    if all(sample["kernel"] in FITTED_HALF for sample in samples):
        best = best_constants(samples)
        del best["SIMULATOR_WAIT"]
        print(f"It is {statistics.median(abs(error(sample, best)) for sample in samples):.1%} with:")
        for name in filter(best.__contains__, PRIORS):
            print(f"const {name}: f64 = {float(f'{best[name]:.2g}')};")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    measuring = commands.add_parser("measure")
    measuring.add_argument("manifests", nargs="+", type=Path)
    measuring.add_argument("--out", type=Path, required=True, help="the folder that keeps the simulator's results")
    measuring.add_argument("--regroom", default=ROOT / "target/release/regroom")
    measuring.add_argument("--held-out", action="store_true")
    measuring.add_argument("--steps", nargs="+", type=int, default=[1, 2, 3, 4])
    measuring.add_argument("--variants", nargs="+", default=["shared"])
    measuring.set_defaults(run=measure)
    fitting = commands.add_parser("fit")
    fitting.add_argument("samples", type=Path)
    fitting.set_defaults(run=fit)
    commands.add_parser("check").set_defaults(run=lambda _: check(logged(sys.stdin.read())))
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
