"""Runs the recipes of docs/jits.md, and `regroom.analyze`, with the real CuPy, cuda.core and Warp.

There is no GPU, so the calls that ask for the device or load a binary are replaced. `tools/test-jits` runs this, with
NVIDIA's tools on PATH.
"""

import json
import os
import re
import subprocess
import tempfile
import types
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import cupy
import recipe_kernels
import regroom
import warp
from cuda.bindings import driver
from cuda.core import Program, ProgramOptions
from cupy.cuda import compiler

PAGE = Path(__file__).resolve().parents[2] / "docs" / "jits.md"
SHARED_PER_BLOCK = 99 * 1024

# The launch bounds leave it 64 registers.
HORNER = """
extern "C" __global__ void __launch_bounds__(256, 4) horner(const float *in, float *out, int steps) {
  float sums[72];
#pragma unroll
  for (int i = 0; i < 72; i++) sums[i] = in[i * 256 + threadIdx.x];
  for (int step = 0; step < steps; step++) {
    float x = in[step];
#pragma unroll
    for (int i = 0; i < 72; i++) sums[i] = sums[i] * x + 1.0f;
  }
#pragma unroll
  for (int i = 0; i < 72; i++) out[i * 256 + threadIdx.x] = sums[i];
}
"""


def recipes() -> dict[str, Any]:
    """Returns what the page's blocks define. Those without a function only show a call."""
    names: dict[str, Any] = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if "\ndef " in block:
            exec(block, names)  # noqa: S102 - the page is what is being tested.
    return names


class RecipeTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, REGROOM_CONFIG="none", REGROOM_CACHE="none"))
        # cuda.core asks whether the driver could load the PTX that it makes.
        version = (driver.CUresult.CUDA_SUCCESS, 99_000)
        self.enterContext(mock.patch.object(driver, "cuDriverGetVersion", return_value=version))
        self.enterContext(mock.patch("cupy.cuda.Device", return_value=types.SimpleNamespace(compute_capability="80")))

    def dump(self, cubin: bytes, what: str) -> str:
        file = self.folder / "kernel.cubin"
        file.write_bytes(cubin)
        return subprocess.check_output(["cuobjdump", what, file], text=True)

    def usage(self, cubin: bytes) -> dict[str, dict[str, int]]:
        """Returns what cuobjdump finds in each function: REG, STACK, SHARED and others."""
        functions = re.findall(r"Function (\S+):\n(.*)", self.dump(cubin, "-res-usage"))
        return {name: {key: int(n) for key, n in re.findall(r"([A-Z]+):(\d+)", line)} for name, line in functions}

    def arithmetic(self, cubin: bytes) -> set[str]:
        return set(re.findall(r"\bF(?:FMA|MUL|ADD)[.A-Z]*", self.dump(cubin, "-sass")))

    def assert_spills_are_gone(self, plain: bytes, optimized: bytes) -> None:
        before, after = self.usage(plain)["horner"], self.usage(optimized)["horner"]
        self.assertGreater(before["STACK"], 0)
        self.assertEqual(after["STACK"], 0)
        self.assertLessEqual(after["REG"], before["REG"])
        self.assertEqual(self.arithmetic(optimized), self.arithmetic(plain))

    def cupy_cubin(self, source: str) -> bytes:
        """Returns what CuPy itself would give to the driver."""
        with (
            mock.patch.object(compiler, "_get_arch_for_options_for_nvrtc", return_value=("-arch=sm_80", "cubin")),
            mock.patch.object(compiler, "function") as function,
            mock.patch.dict(os.environ, CUPY_CACHE_IN_MEMORY="1"),
        ):
            compiler._compile_module_with_cache(source, (), arch="80")
        return bytes(function.Module().load.call_args.args[0]) + b"\0"

    def test_cuda_core(self) -> None:
        kinds = []
        for rounding in ({}, {"fma": False, "ftz": True}):
            options = ProgramOptions(arch="sm_80", **rounding)
            plain = Program(HORNER, "c++", options).compile("cubin").code
            optimized = recipes()["compile_optimized"](HORNER, options, goal="no-spills", block=256)
            self.assert_spills_are_gone(plain, optimized.code)
            kinds.append(self.arithmetic(plain))
        self.assertEqual(kinds, [{"FFMA"}, {"FMUL.FTZ", "FADD.FTZ"}])

    def test_cupy(self) -> None:
        class Unloaded(cupy.RawModule):  # type: ignore[misc]
            def get_function(self, name: str) -> tuple[str, bytes]:
                return name, Path(self.file_path).read_bytes()

        with mock.patch("cupy.RawModule", Unloaded):
            name, optimized = recipes()["optimized_raw_kernel"](HORNER, "horner", goal="no-spills", block=256)
        self.assertEqual(name, "horner")
        self.assert_spills_are_gone(self.cupy_cubin(HORNER), optimized)

    def test_analyze_finds_the_spills_of_the_binary_that_cupy_builds(self) -> None:
        found = self.usage(self.cupy_cubin(HORNER))["horner"]
        [function] = regroom.analyze(cupy.RawKernel(HORNER, "horner")).functions
        assert function.ptxas is not None
        self.assertEqual(function.name, "horner")
        self.assertEqual((function.ptxas.registers, function.ptxas.stack_frame), (found["REG"], found["STACK"]))

    def test_warp(self) -> None:
        warp.config.kernel_cache_dir = str(self.folder / "cache")
        [file] = warp.compile_aot_module(recipe_kernels, arch=80, module_dir=self.folder / "plain", use_ptx=True)
        [meta] = (self.folder / "plain").glob("*.meta")
        sizes = {key.removesuffix("_smem_bytes"): size for key, size in json.loads(meta.read_text()).items()}

        # The real `load_aot_module` runs up to where it has found the files.
        loaded: dict[str, Any] = {}

        def load(device: Any, block_dim: int, binary_path: str, output_arch: int, meta_path: str) -> None:
            loaded.update(block=block_dim, ptx=Path(binary_path).read_text(), meta=Path(meta_path).read_text())

        gpu = mock.Mock(arch=80, is_cuda=True, is_cpu=False, _get_cuda_arch_suffix=lambda *_, **__: "")
        get_device = warp.get_device
        for owner in (warp, warp._src.context):
            self.enterContext(
                mock.patch.object(owner, "get_device", lambda it=None: get_device(it) if it == "cpu" else gpu)
            )
        self.enterContext(mock.patch.object(warp.get_module(recipe_kernels.__name__), "load", load))
        with self.assertWarnsRegex(UserWarning, "narrow.* at most 64 threads"):
            recipes()["load_optimized"](recipe_kernels)

        self.assertEqual(loaded["meta"], meta.read_text())
        before, after = self.assemble(file.read_text()), self.assemble(loaded["ptx"])
        self.assertEqual(set(after), set(sizes))
        for kernel, dynamic in sizes.items():
            with self.subTest(kernel):
                self.assertLessEqual(after[kernel]["shared"] + dynamic, SHARED_PER_BLOCK)
                self.assertEqual(after[kernel]["threads"] >= loaded["block"], "narrow" not in kernel)
                if "narrow" not in kernel:
                    self.assertLess(after[kernel]["spills"], before[kernel]["spills"])

    def assemble(self, ptx: str) -> dict[str, dict[str, int]]:
        """Returns each kernel's bytes of spill stores and of static shared memory, and its largest block."""
        file = self.folder / "module.ptx"
        file.write_text(ptx)
        command = ["ptxas", "-v", "-arch=sm_80", str(file), "-o", os.devnull]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr

        def number(pattern: str, text: str, default: int) -> int:
            found = re.search(pattern, text)
            return int(found[1]) if found else default

        kernels = {}
        for part in log.split("Compiling entry function '")[1:]:
            name = part.partition("'")[0]
            header = ptx.partition(f".entry {name}(")[2].partition("{")[0]
            kernels[name] = {
                "spills": number(r"(\d+) bytes spill stores", part, 0),
                "shared": number(r"(\d+) bytes smem", part, 0),
                "threads": number(r"\.maxntid (\d+)", header, 1024),
            }
        return kernels


if __name__ == "__main__":
    unittest.main()
