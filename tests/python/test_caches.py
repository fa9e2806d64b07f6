"""Tests of `regroom analyze` on the caches that the real CuPy, Warp, CuTe DSL and Triton write.

No GPU is needed. Each library compiles in an interpreter of its own, and a test is skipped if its library is missing.
`regroom`, `ptxas` and `cuobjdump` must be on PATH.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Test = TypeVar("Test", bound=Callable[..., None])

CUPY = r'''
from unittest import mock
from cupy.cuda import compiler

SOURCE = """
template <int N> __global__ void __launch_bounds__(256, 8) mix(float* p) {
  __shared__ float s[256];
  float a[N];
  for (int i = 0; i < N; i++) a[i] = p[i * 256 + threadIdx.x];
  s[threadIdx.x] = a[0];
  __syncthreads();
  for (int j = 0; j < p[0]; j++) for (int i = 0; i < N; i++) a[i] = a[i] * a[(i + 1) % N] + s[j];
  for (int i = 0; i < N; i++) p[i * 256 + threadIdx.x] = a[i];
}
extern "C" __global__ void twice(float* p) { p[threadIdx.x] *= 2; }
"""

# These two would ask the driver for the device, and have it load the result.
def target(arch):
    return (f"-arch=compute_{arch}", "ptx") if arch == "86" else (f"-arch=sm_{arch}", "cubin")

class Module:
    def _set_mapping(self, mapping): self.mapping = mapping
    def load(self, code): open(f"loaded.{arch}", "wb").write(code)

with mock.patch.object(compiler, "_get_arch_for_options_for_nvrtc", target):
    with mock.patch.object(compiler, "function", mock.Mock(Module=Module)):
        for arch, names in [("80", ["mix<48>", "mix<4>"]), ("86", ["mix<48>"]), ("90", None)]:
            compiler._compile_module_with_cache(SOURCE, ("-lineinfo",), arch=arch, name_expressions=names)
'''

WARP = """
import json
import warp as wp

wp.config.kernel_cache_dir = "cache"

@wp.kernel
def total(x: wp.array2d(dtype=float), y: wp.array(dtype=float)):
    row = wp.tile_load(x[wp.tid()], shape=512, storage="shared")
    wp.tile_store(y, wp.tile_sum(row), offset=wp.tid())

@wp.kernel(launch_bounds=64)
def narrow(y: wp.array(dtype=float)):
    y[wp.tid()] = 1.0

built = {}
for block, use_ptx in [(128, True), (64, False)]:
    wp.set_module_options({"block_dim": block, "enable_backward": False})
    built[block] = str(wp.compile_aot_module(__name__, arch=80, use_ptx=use_ptx)[0])
json.dump(built, open("built.json", "w"))
"""

CUTE = """
import cutlass.cute as cute
import numpy

@cute.kernel
def twice(values: cute.Tensor):
    index, _, _ = cute.arch.thread_idx()
    values[index] = values[index] * 2

@cute.jit
def launch(values: cute.Tensor):
    twice(values).launch(grid=(1, 1, 1), block=(128, 1, 1))

try:
    launch(cute.runtime.from_dlpack(numpy.zeros(128, numpy.float32)))
except Exception as error:
    # Only a call writes the cache, and without a GPU it fails afterwards.
    print(error)
"""

TRITON = """
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

def build():
    @triton.jit
    def fill(X, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
             HALF: tl.constexpr):
        at = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        tl.store(X + at, 1.0)
        tl.store(X + tl.arange(0, HALF * 2), 2.0)

    signature = {"X": "*fp32", "ROWS": "constexpr", "COLUMNS": "constexpr", "HALF": "constexpr"}
    for rows, stages in [(4, 3), (8, 2), (8, 3)]:
        source = ASTSource(fill, signature, {"ROWS": rows, "COLUMNS": 32, "HALF": 64})
        triton.compile(source, target=GPUTarget("cuda", 80, 32), options={"num_stages": stages})

build()
"""


def needs(module: str) -> Callable[[Test], Test]:
    return unittest.skipIf(importlib.util.find_spec(module) is None, f"{module} is not installed")


class CachesTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def output_of(self, *command: str | Path, stdin: bytes = b"", **variables: str) -> str:
        environment = {**os.environ, "REGROOM_CONFIG": "none", **variables}
        finished = subprocess.run(
            command, cwd=self.folder, env=environment, input=stdin, capture_output=True, check=False
        )
        self.assertEqual(finished.returncode, 0, finished.stderr.decode())
        return finished.stdout.decode()

    def run_program(self, source: str, **variables: str) -> None:
        (self.folder / "program.py").write_text(source)
        self.output_of(sys.executable, "program.py", stdin=b"", **variables)

    def analyze(self, *arguments: str | Path, stdin: bytes = b"") -> Any:
        return json.loads(self.output_of("regroom", "analyze", *arguments, "--format=json", stdin=stdin))

    def assert_as_cuobjdump(self, functions: list[Any], cubin: Path) -> None:
        usage = self.output_of("cuobjdump", "-res-usage", cubin)
        rows = re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", usage)
        self.assertTrue(rows, usage)
        keys = ("registers", "stack_frame", "static_shared")
        found = [(function["name"], *(str(function["ptxas"][key]) for key in keys)) for function in functions]
        self.assertCountEqual(found, rows)

    def assert_as_ptxas(self, functions: list[Any], ptx: Path, gpu: str) -> None:
        self.output_of("ptxas", f"-arch={gpu}", ptx, "-o", "assembled.cubin")
        self.assert_as_cuobjdump(functions, self.folder / "assembled.cubin")

    @needs("cupy")
    def test_cupy(self) -> None:
        self.run_program(CUPY, CUPY_CACHE_DIR="cache", CUPY_CACHE_SAVE_CUDA_SOURCE="1")
        report = self.analyze("cache")
        self.assertEqual(report["passed_over"]["files"], 0)

        def built_for(gpu: str) -> list[Any]:
            return [function for function in report["functions"] if function["gpu"] == gpu]

        self.assert_as_ptxas(built_for("sm_86"), self.folder / "loaded.86", "sm_86")
        for arch in ("80", "90"):
            # CuPy drops the last byte, which the driver finds again at the end of Python's `bytes`.
            cubin = self.folder / f"loaded.{arch}"
            cubin.write_bytes(cubin.read_bytes() + b"\0")
            self.assert_as_cuobjdump(built_for(f"sm_{arch}"), cubin)

        spilling = max(built_for("sm_80"), key=lambda function: function["ptxas"]["spill_stores"])
        piped = self.analyze("-", stdin=(self.folder / spilling["input"]).read_bytes())
        self.assertIn(spilling["ptxas"], [function["ptxas"] for function in piped["functions"]])
        self.assertIn("a[(i + 1) % N]", self.output_of("regroom", "analyze", spilling["input"], "--explain"))

    @needs("warp")
    def test_warp(self) -> None:
        self.run_program(WARP)
        ptx, cubin = (self.folder / path for path in json.loads((self.folder / "built.json").read_text()).values())
        report = self.analyze("cache")
        by_file = {
            file: [function for function in report["functions"] if function["input"].endswith(file.name)]
            for file in (ptx, cubin)
        }
        self.assert_as_ptxas(by_file[ptx], ptx, "sm_80")
        self.assert_as_cuobjdump(by_file[cubin], cubin)

        # The tile has 512 floats. The narrow kernel cannot take the block of the first module.
        for file, block in [(ptx, 128), (cubin, 64)]:
            for functions in (by_file[file], self.analyze(file)["functions"]):
                launches = {one["name"].split("_")[0]: (one["threads"], one["dynamic_shared"]) for one in functions}
                self.assertEqual(launches, {"total": (block, 2048), "narrow": (64, 0)})

    @needs("cutlass")
    def test_cute_dsl(self) -> None:
        self.run_program(CUTE, CUTE_DSL_CACHE_DIR="cache", CUTE_DSL_ARCH="sm_80")
        [file] = (self.folder / "cache").iterdir()
        functions = self.analyze("cache")["functions"]
        self.assertEqual([function["threads"] for function in functions], [128])

        content = file.read_bytes()
        (self.folder / "inner.cubin").write_bytes(content[content.index(b"\x7fELF") :])
        self.assert_as_cuobjdump(functions, self.folder / "inner.cubin")

    @needs("triton")
    def test_tritons_constants_are_named_where_they_are_certain(self) -> None:
        self.run_program(TRITON, TRITON_CACHE_DIR="cache")
        report = self.analyze("cache")
        self.assertEqual(report["passed_over"]["files"], 0)
        self.assertCountEqual(
            [function["triton"]["label"] for function in report["functions"]],
            [
                "fill[ROWS=4, COLUMNS=32, num_warps=4]",
                "fill[ROWS=8, COLUMNS=32, num_warps=4, num_stages=2]",
                "fill[ROWS=8, COLUMNS=32, num_warps=4, num_stages=3]",
            ],
        )


if __name__ == "__main__":
    unittest.main()
