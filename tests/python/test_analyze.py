"""Tests of `regroom.analyze` and `regroom.optimize`, with no NVIDIA tool at hand but Triton's."""

import contextlib
import dataclasses
import inspect
import os
import re
import subprocess
import unittest
from pathlib import Path
from typing import Any

import kernels
import nogpu
import regroom
import triton
from common import FLOAT, TritonTest, spilling_kernel
from regroom.triton import decision, enable
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def ptx_with_held_values(count: int, bounds: str = "") -> str:
    """Returns a kernel that loads so many values before it uses any."""
    loads = [f"ld.volatile.global.f32 %f{index}, [%rd0+{4 * index}];" for index in range(count)]
    stores = [f"st.volatile.global.f32 [%rd0+{4 * index}], %f{count - 1 - index};" for index in range(count)]
    body = "\n".join([f".reg .f32 %f<{count}>;", ".reg .b64 %rd0;", "ld.param.u64 %rd0, [data];", *loads, *stores])
    header = ".version 8.0\n.target sm_80\n.address_size 64"
    return f"{header}\n.visible .entry held(.param .u64 data) {bounds}\n{{\n{body}\nret;\n}}\n"


def keys_without_field(value: Any, typed: Any, path: str = "") -> set[str]:
    if isinstance(value, list):
        return {key for item in zip(value, typed, strict=True) for key in keys_without_field(*item, path)}
    if not dataclasses.is_dataclass(typed):
        return set()
    missing = {f"{path}{key}" for key in value if not hasattr(typed, key)}
    for key in (key for key in value if hasattr(typed, key)):
        missing |= keys_without_field(value[key], getattr(typed, key), f"{path}{key}.")
    return missing


class AnalyzeTest(TritonTest):
    def assemble(self, ptx: str) -> bytes:
        source, cubin = self.folder / "own.ptx", self.folder / "own.cubin"
        source.write_text(ptx)
        subprocess.run([knobs.nvidia.ptxas.path, "-arch=sm_80", source, "-o", cubin], check=True)
        return cubin.read_bytes()

    def test_masked_loads_are_live_on_their_own_line(self) -> None:
        source, first = inspect.getsourcelines(kernels.centre.fn)
        # Triton 3.9's `nvdisasm -plr` refuses both cubins, and that of 3.6 fails on the 255 registers of the second.
        for block in (16384, 32768):
            kernel = kernels.centre[(1,)](FLOAT, FLOAT, block, BLOCK=block)
            machine = regroom.analyze(kernel).json["functions"][0]["machine"]
            if block == 16384:
                self.assertIn("tl.load", machine["peak"]["values"][0]["source"])
            places = [*machine["lines"], *machine["spills"], *machine["peak"]["values"]]
            lines = {place["line"] for place in places if place["file"] == kernels.__file__}
            self.assertTrue(lines and lines <= set(range(first, first + len(source))), lines)

    def test_tritons_kernel_has_its_spills_by_line_and_advice_that_the_hook_builds(self) -> None:
        kernel = spilling_kernel()
        report = regroom.analyze(kernel)
        (of_cache,) = regroom.analyze(self.folder / "cache").functions
        (function,) = report.functions
        assert function.ptxas and function.triton and function.trial and function.trial.result
        found = nogpu.usage(kernel.asm["cubin"])
        self.assertEqual((function.ptxas.registers, function.ptxas.stack_frame), (found["REG"], found["STACK"]))
        self.assertEqual(function.triton.label, "layer_norm_backward[BLOCK=16384, num_warps=16]")
        self.assertEqual(keys_without_field(report.json["functions"], report.functions), set())

        self.assertEqual(sum(site.store_bytes for site in function.spills), function.ptxas.spill_stores)
        own_lines = [line.strip() for line in inspect.getsource(kernels.layer_norm_backward.fn).splitlines()]
        self.assertIn(function.spills[0].source, own_lines)
        self.assertTrue(any("--no-spills" in sentence for sentence in function.advice))
        for view in (report.text, report.html, str(report.json)):
            self.assertNotIn(str(self.folder / "tmp"), view)
        self.assertEqual(list((self.folder / "tmp").iterdir()), [])

        # Of the cache the command knows neither the ptxas nor its flags, and has to work them out.
        self.assertEqual(of_cache.trial, function.trial)
        enable(config=self.settings(function.trial.settings or ""), strict=True)
        built = dataclasses.asdict(decision(spilling_kernel()).after or function.ptxas)
        self.assertLessEqual(dataclasses.asdict(function.trial.result).items(), built.items())

    def test_ptx_a_cubin_and_their_files_give_ptxass_figures(self) -> None:
        ptx = ptx_with_held_values(60, ".maxnreg 32")
        cubin = self.assemble(ptx)
        found = nogpu.usage(cubin)
        (self.folder / "-dash.ptx").write_text(ptx)
        subjects = [ptx, ptx.encode() + b"\0", cubin, memoryview(cubin), self.folder / "own.cubin", "-dash.ptx"]
        for subject in subjects:
            with self.subTest(type(subject)), contextlib.chdir(self.folder):
                (function,) = regroom.analyze(subject, block=(64, 2), explain=False).functions
                assert function.ptxas and function.occupancy
                self.assertEqual((function.ptxas.registers, function.threads), (found["REG"], 128))
                self.assertGreater(function.ptxas.stack_frame, 0)
                self.assertFalse(function.occupancy.estimated)

    def test_tritons_kernel_for_amd_has_its_launch_and_its_spills_by_line(self) -> None:
        signature = {"x_ptr": "*fp32", "out_ptr": "*fp32", "rows": "i32", "BLOCK": "constexpr"}
        source = ASTSource(kernels.moments, signature, {"BLOCK": 4096})
        kernel = triton.compile(source, GPUTarget("hip", "gfx942", 64), {"num_warps": 2, "waves_per_eu": 8})
        assembly = kernel.asm["amdgcn"]

        (function,) = regroom.analyze(kernel).functions
        assert function.resources is not None and function.occupancy is not None and function.triton is not None
        self.assertEqual((function.gpu, function.threads, function.triton.waves_per_eu), ("gfx942", 128, 8))
        self.assertEqual(function.dynamic_shared, kernel.metadata.shared)
        self.assertIn(f".vgpr_spill_count: {function.resources.vgpr_spills}\n", assembly)
        self.assertIn(f"; Occupancy: {function.occupancy.waves_per_simd}\n", assembly)
        stored = sum(int(size) for size in re.findall(r"(\d+)-byte Folded Spill", assembly))
        self.assertEqual(sum(site.store_bytes for site in function.spills), stored)
        self.assertIn("kernels.py", {os.path.basename(site.file or "") for site in function.spills})

        for bare in (assembly, kernel.asm["hsaco"]):
            self.assertEqual(regroom.analyze(bare, explain=False).functions[0].resources, function.resources)
        for cached in regroom.analyze(self.folder / "cache", explain=False).functions:
            self.assertEqual((cached.threads, cached.resources), (128, function.resources))

    def test_a_broken_budget_is_a_warning_beside_the_answer(self) -> None:
        settings = self.settings("[[kernel]]\nmatch = 'held'\nbudget = { registers = 24 }")
        with self.assertWarnsRegex(regroom.RegroomWarning, "registers"):
            report = regroom.analyze(ptx_with_held_values(60), config=settings, explain=False)
        self.assertEqual(len(report.json["over_budget"]), 1)

    def test_optimize_removes_spills_and_says_so(self) -> None:
        ptx = ptx_with_held_values(60, ".maxnreg 48")
        before = nogpu.usage(self.assemble(ptx))
        os.environ["REGROOM_CACHE"] = "decisions"
        with contextlib.chdir(self.folder):
            optimized = regroom.optimize(ptx.encode() + b"\0", goal="no-spills", block=128)
        self.assertTrue((self.folder / "decisions").is_dir())
        after = nogpu.usage(self.assemble(optimized.ptx))
        self.assertEqual((before["STACK"] > 0, after["STACK"]), (True, 0))

        found = optimized.decisions["held"]
        assert found.before and found.after
        self.assertTrue(found.rewritten and found.before.spill_stores > 0)
        self.assertEqual((found.after.spill_stores, found.after.static_shared), (0, after["SHARED"]))

    def test_optimize_returns_what_needs_nothing_as_it_is(self) -> None:
        ptx = ptx_with_held_values(4)
        optimized = regroom.optimize(ptx, goal="no-spills")
        self.assertEqual((optimized.ptx, optimized.decisions["held"].reason), (ptx, "it has no spills"))
        self.assertEqual(regroom.optimize(ptx, config=self.settings("")), regroom.Optimized(ptx, {}))

    def test_each_kind_of_failure_has_its_own_exception(self) -> None:
        ptx = ptx_with_held_values(60)
        cases: list[tuple[type[Exception], str, Any, Any, dict[str, Any]]] = [
            (regroom.InputError, "give `block=`", regroom.optimize, ptx, {"max_regs": 32}),
            (regroom.GoalError, "cannot be reached", regroom.optimize, ptx, {"blocks_per_sm": 99, "block": 128}),
            (regroom.InputError, "is something else", regroom.optimize, self.assemble(ptx), {}),
            (regroom.ArgumentError, "config must be", regroom.optimize, ptx, {"config": 3}),
            (regroom.ArgumentError, "function must be", regroom.analyze, ptx, {"function": "a\0"}),
            (regroom.ArgumentError, "such as 'sm_80'", regroom.analyze, ptx, {"gpu": 80}),
            (regroom.ArgumentError, "only one goal", regroom.optimize, ptx, {"goal": "auto", "max_regs": 32}),
            (regroom.ArgumentError, "goal must be", regroom.optimize, ptx, {"goal": "fast"}),
            (regroom.ArgumentError, "as str or bytes", regroom.optimize, Path("k.ptx"), {}),
            (regroom.ArgumentError, "block must be", regroom.analyze, ptx, {"block": 1.5}),
            (regroom.ArgumentError, "a list of strings", regroom.analyze, ptx, {"ptxas_flags": "-O2"}),
            (regroom.ArgumentError, "cannot analyze a int", regroom.analyze, 7, {}),
            (regroom.ArgumentError, "a launch returns one", regroom.analyze, kernels.moments, {}),
            (regroom.InputError, "cannot read missing.cubin", regroom.analyze, "missing.cubin", {}),
            (regroom.InputError, "^kernel.cubin: .*damaged", regroom.analyze, self.assemble(ptx)[:200], {}),
        ]
        for kind, message, function, subject, arguments in cases:
            with self.subTest(message):
                self.assertTrue(issubclass(kind, regroom.RegroomError))
                self.assertRaisesRegex(kind, message, function, subject, **arguments)


if __name__ == "__main__":
    unittest.main()
