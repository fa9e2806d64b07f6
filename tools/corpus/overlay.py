#!/usr/bin/env python3
"""Says what --overlay would give on the modules of the corpus, for each kernel that has several shared arrays."""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

# A kernel without launch bounds is taken to have this block.
USUAL_BLOCK = "128"


def kernels(regroom: Path, module: Path, *flags: str) -> list[dict[str, Any]]:
    gpu = ["--mcpu", "sm_80"] if module.suffix == ".ll" else []
    command = [str(regroom), "analyze", str(module), "--format", "json", *gpu, *flags]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return [function for function in report["functions"] if function["kernel"]]


def survey(regroom: Path, modules: list[Path]) -> str:
    total = several = saving = saved = gaining = advised = 0
    for module in modules:
        for kernel in kernels(regroom, module, "--ptxas", "none"):
            total += 1
            if len(kernel.get("shared_arrays", [])) < 2:
                continue
            several += 1
            advised += kernel["overlay"]["barrier"] is not None
            if kernel["overlay"]["saved_bytes"] == 0:
                continue

            block = [] if kernel["threads"] else ["--block", USUAL_BLOCK]
            (measured,) = kernels(regroom, module, "--function", kernel["name"], *block)
            overlay = measured["overlay"]
            blocks = (measured["occupancy"]["blocks_per_sm"], overlay["blocks_per_sm"])
            print(f"  {module.name}: {measured['static_shared']} to {overlay['static_shared']} bytes, blocks {blocks}")
            saving += 1
            saved += overlay["saved_bytes"]
            gaining += blocks[1] is not None and blocks[1] > blocks[0]
    return (
        f"{total} kernels, {several} with several arrays; {saving} save {saved} bytes in all, "
        f"{gaining} gain blocks, and {advised} would save more with a barrier"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that build.sh and build-ptx.sh filled")
    parser.add_argument("--regroom", type=Path, required=True)
    arguments = parser.parse_args()
    for pattern in ["ir/*.ll", "ptx/*.ptx", "stage/llama/*.ptx"]:
        # The libraries have no kernel.
        modules = [path for path in sorted(arguments.corpus.glob(pattern)) if not path.stem.startswith("lib_")]
        print(f"{pattern}: {survey(arguments.regroom, modules)}", flush=True)


if __name__ == "__main__":
    main()
