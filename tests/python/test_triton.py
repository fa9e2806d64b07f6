"""Tests of the Triton hook. They compile ahead of time, so they need no GPU, and cuobjdump judges the results.

`tools/test-wheel` runs them on the installed wheel, with each release of Triton.
"""

import contextlib
import dataclasses
import io
import json
import os
import shlex
import subprocess
import sys
import unittest
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import kernels
import nogpu
import triton
from common import TritonTest, spilling_kernel
from regroom import ArgumentError, GoalError, RegroomError, RegroomWarning
from regroom.triton import decision, disable, enable
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import MockTensor

CAP = 64
OPT_IN = 48 * 1024


def compile_kernel(gpu: int = 80, **options: Any) -> Any:
    signature = {"x_ptr": "*fp32", "out_ptr": "*fp32", "rows": "i32", "BLOCK": "constexpr"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in (0, 1)}
    source = ASTSource(kernels.moments, signature, {"BLOCK": 2048}, aligned)
    return triton.compile(source, target=GPUTarget("cuda", gpu, 32), options={"num_warps": 4, **options})


def usage(kernel: Any) -> dict[str, int]:
    return nogpu.usage(kernel.asm["cubin"])


class RaiseDynamicBytes:
    """Another user's hook, which gives each kernel so much dynamic shared memory."""

    def __init__(self, dynamic: int) -> None:
        self.dynamic = dynamic

    def __call__(self, *arguments: Any) -> tuple[str, str] | None:
        if not arguments:
            return f"dynamic-{self.dynamic}", str(self.dynamic)
        stages = arguments[1]
        make_ptx = stages["ptx"]

        def stage(source: Any, metadata: dict[str, Any]) -> Any:
            metadata["shared"] = self.dynamic
            return make_ptx(source, metadata)

        stages["ptx"] = stage
        return None


class HookTest(TritonTest):
    def assert_fails_open(self, message: str, **arguments: Any) -> None:
        plain = compile_kernel()
        with self.assertWarnsRegex(RegroomWarning, message):
            enable(**arguments)
            self.assertEqual(compile_kernel().asm["cubin"], plain.asm["cubin"])
        with self.assertRaisesRegex(RegroomError, message):
            enable(**arguments, strict=True)
            compile_kernel()
        disable()

    def test_a_kernel_moves_registers_into_static_shared_memory(self) -> None:
        for gpu in (80, 90):
            disable()
            plain = compile_kernel(gpu)
            enable(max_regs=CAP, slab="static", strict=True)
            changed = compile_kernel(gpu)

            before, after = usage(plain), usage(changed)
            self.assertGreater(before["REG"], CAP)
            self.assertLessEqual(after["REG"], CAP)
            self.assertLessEqual(after["STACK"], before["STACK"])
            self.assertGreater(after["SHARED"], before["SHARED"])
            # Triton's swizzled buffers rely on an alignment of 1024 that their declaration does not state.
            self.assertEqual(after["SHARED"] % 1024, 0)
            self.assertIn(f".maxnreg {CAP}", changed.asm["ptx"])
            self.assertEqual(changed.metadata.shared, plain.metadata.shared)
        self.assertEqual(list((self.folder / "tmp").iterdir()), [])

    def test_the_slab_is_dynamic_and_triton_launches_with_the_new_size(self) -> None:
        # With so many bytes of its own, the kernel has no room for a static slab.
        knobs.runtime.add_stages_inspection_hook = RaiseDynamicBytes(OPT_IN)
        plain = compile_kernel()
        enable(max_regs=CAP, strict=True)
        with self.assertWarnsRegex(RegroomWarning, "gains no blocks"):
            first = compile_kernel()
        # The second comes from Triton's cache.
        for changed in (first, compile_kernel()):
            self.assertEqual(usage(changed)["SHARED"], usage(plain)["SHARED"])
            self.assertLessEqual(usage(changed)["REG"], CAP)
            self.assertGreater(changed.metadata.shared, OPT_IN)
            self.assertIn(f"%regroom_size, {changed.metadata.shared};", changed.asm["ptx"])
            self.assertIn(changed.metadata.shared, changed.packed_metadata)

    def test_a_tuned_build_leaves_another_block_alone(self) -> None:
        plain = compile_kernel(num_warps=16)
        entry = "[[kernel]]\nmatch = 'moments'\nblock = 128\nmax_regs = 168\nbuild = 'demote to 40'"
        enable(config=self.settings(entry), strict=True)
        self.assertIn(".maxnreg 168", compile_kernel().asm["ptx"])
        self.assertEqual(compile_kernel(num_warps=16).asm["ptx"], plain.asm["ptx"])

    def test_the_slab_stays_below_the_limit_of_the_gpu_at_hand(self) -> None:
        os.environ["TRITON_ALWAYS_COMPILE"] = "1"
        warnings.simplefilter("ignore", RegroomWarning)
        for gpu, limit in ((80, 163 * 1024), (86, 99 * 1024)):
            disable()
            # Two rows would end right at the limit.
            knobs.runtime.add_stages_inspection_hook = RaiseDynamicBytes(limit - 1024)
            enable(max_regs=CAP, strategy="demote")
            self.assertEqual(compile_kernel(gpu).metadata.shared, limit - 512)

    def test_one_line_reaches_a_launch_with_the_nearest_settings(self) -> None:
        self.settings(f"[[kernel]]\nmatch = 'moments'\nmax_regs = {CAP}").rename(self.folder / "regroom.toml")
        del os.environ["REGROOM_CONFIG"]
        with contextlib.chdir(self.folder / "tmp"):
            enable()

        # A warm-up is a launch up to where the binary would be loaded, and asks the driver only which GPU there is.
        driver = mock.Mock(**{"get_current_target.return_value": GPUTarget("cuda", 80, 32)})
        tensor = MockTensor(triton.language.float32)
        with mock.patch.object(triton.runtime.driver, "_active", driver):
            kernel = kernels.moments.warmup(tensor, tensor, 100, BLOCK=2048, grid=(1,))
        self.assertLessEqual(usage(kernel)["REG"], CAP)

    def test_the_cache_tells_goals_and_settings_apart(self) -> None:
        plain = compile_kernel()
        entry = "[[kernel]]\nmatch = 'mom*'\nmax_regs = "
        enable(config=self.settings(f"{entry}{CAP}"))
        # An edit counts from the next `enable`, and cannot get under the old key.
        edited = self.settings(f"{entry}{CAP + 8}")
        first = compile_kernel()
        enable(config=edited)
        second = compile_kernel()
        self.assertIn(f".maxnreg {CAP}", first.asm["ptx"])
        self.assertIn(f".maxnreg {CAP + 8}", second.asm["ptx"])

        enable(config=edited)
        with mock.patch("subprocess.run", side_effect=AssertionError("this should be a hit")):
            self.assertEqual(compile_kernel().hash, second.hash)
        disable()
        self.assertEqual(compile_kernel().hash, plain.hash)

        enable(config=self.settings("[[kernel]]\nmatch = 'other'\nmax_regs = 32"))
        self.assertEqual(compile_kernel().asm["cubin"], plain.asm["cubin"])

    def test_a_later_hook_does_not_displace_ours(self) -> None:
        enable(max_regs=CAP)
        knobs.runtime.add_stages_inspection_hook = lambda *arguments: ("", "")
        self.assertLessEqual(usage(compile_kernel())["REG"], CAP)
        disable()
        self.assertGreater(usage(compile_kernel())["REG"], CAP)

    def log_runs_of_ptxas(self) -> Path:
        log = self.folder / "calls"
        ptxas = self.folder / "ptxas"
        real = knobs.nvidia.ptxas.path
        ptxas.write_text(f'#!/bin/sh\necho "$*" >>{shlex.quote(str(log))}\nexec {shlex.quote(real)} "$@"\n')
        ptxas.chmod(0o755)
        os.environ["TRITON_PTXAS_PATH"] = str(ptxas)
        return log

    def test_a_kernel_that_is_left_alone_is_assembled_once_and_as_triton_would(self) -> None:
        for gpu in (90, 80):
            disable()
            plain = compile_kernel(gpu, num_warps=8)
            log = self.log_runs_of_ptxas() if gpu == 80 else None
            enable(no_spills=True, strict=True)
            kernel = compile_kernel(gpu, num_warps=8)
            self.assertEqual((kernel.asm["ptx"], kernel.asm["cubin"]), (plain.asm["ptx"], plain.asm["cubin"]))
        assert log is not None
        self.assertEqual(log.read_text().count(".ptx"), 1)
        self.assertEqual(decision(kernel).reason, "it has no spills")

    def test_the_binary_that_the_hook_brings_is_what_triton_would_make_of_the_ptx(self) -> None:
        enable(max_regs=CAP, strict=True)
        kernel = compile_kernel()
        backend = triton.compiler.make_backend(kernel.metadata.target)
        self.assertEqual(kernel.asm["cubin"], backend.make_cubin(kernel.asm["ptx"], {}, kernel.metadata, 80))

    def test_another_hooks_options_for_ptxas_hold(self) -> None:
        def unoptimized(backend: Any = None, stages: Any = None, options: Any = None, *_: Any) -> Any:
            if backend is not None:
                other = dataclasses.replace(options, ptx_options="-O0")
                stages["cubin"] = lambda ptx, metadata: backend.make_cubin(ptx, metadata, other, 80)
            return "", ""

        knobs.runtime.add_stages_inspection_hook = unoptimized
        plain = compile_kernel(num_warps=8)
        enable(no_spills=True, strict=True)
        self.assertEqual(compile_kernel(num_warps=8).asm["cubin"], plain.asm["cubin"])

    def test_ptx_that_overrides_the_hooks_is_launched_with_its_own_size(self) -> None:
        plain = compile_kernel()
        enable(max_regs=CAP, strict=True)
        rewritten = compile_kernel()
        self.assertGreater(rewritten.metadata.shared, plain.metadata.shared)

        enable(max_regs=CAP - 8, strict=True)
        for name, original in (("plain", plain), ("rewritten", rewritten)):
            (self.folder / f"{name}.ptx").write_text(original.asm["ptx"])
            kernel = compile_kernel(ir_override=str(self.folder / f"{name}.ptx"))
            self.assertEqual((usage(kernel), kernel.metadata.shared), (usage(original), original.metadata.shared))
            self.assertIn("overridden", decision(kernel).reason)

    def test_the_decision_has_the_figures_of_both_binaries_also_from_the_cache(self) -> None:
        plain = spilling_kernel()
        enable(verbose=True)
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            first = spilling_kernel()
        with mock.patch("regroom.triton._rewriter.run", side_effect=AssertionError("this should be a hit")):
            found = decision(spilling_kernel())
        self.assertEqual(found, decision(first))
        self.assertEqual((found.name, found.rewritten), ("layer_norm_backward[BLOCK=16384, num_warps=16]", True))

        untouched = decision(plain)
        self.assertEqual((untouched.rewritten, untouched.reason), (False, "it was compiled without regroom"))
        self.assertEqual((untouched.before, untouched.after), (found.before, found.before))
        for figures, kernel in ((found.before, plain), (found.after, first)):
            assert figures is not None
            self.assertEqual((figures.registers, figures.stack_frame), (usage(kernel)["REG"], usage(kernel)["STACK"]))
            self.assertEqual(figures.dynamic_shared, kernel.metadata.shared)
        self.assertLess(usage(first)["STACK"], usage(plain)["STACK"])
        self.assertRegex(found.reason, r"^its spills go from \d+ to \d+ bytes; chose `demote")

        self.assertIn(f"] {found.name}: ", printed.getvalue())
        self.assertRegex(printed.getvalue(), rf"\n\*  demote.* 0 \+ {first.metadata.shared} ")

    def test_a_kernel_without_a_goal_or_with_one_out_of_reach_has_that_as_its_reason(self) -> None:
        warnings.simplefilter("ignore", RegroomWarning)
        enable(function="other")
        self.assertEqual(decision(compile_kernel()).reason, "it has no goal")
        enable(blocks_per_sm=99)
        found = decision(compile_kernel())
        self.assertIn("99 blocks per SM cannot be reached", found.reason)
        self.assertEqual(
            (found.rewritten, found.after and found.after.registers), (False, usage(compile_kernel())["REG"])
        )
        self.assertRaisesRegex(ArgumentError, "a launch returns one", decision, kernels.moments)

    def test_candidates_are_measured_with_tritons_ptxas_and_flags(self) -> None:
        log = self.log_runs_of_ptxas()
        enable(max_regs=CAP, strict=True)
        compile_kernel(enable_fp_fusion=False, ptx_options="--def-load-cache=cg")
        *measured, tritons = [line.split() for line in log.read_text().splitlines() if ".ptx" in line]
        flags = {word for word in tritons if word.startswith("-") and word not in ("-v", "-o", "--gpu-name=sm_80")}
        self.assertLessEqual({"-lineinfo", "--fmad=false", "--def-load-cache=cg"}, flags)
        self.assertGreater(len(measured), 2)
        for call in measured:
            self.assertLessEqual(flags, set(call))

    def test_an_earlier_hook_runs_and_no_launch_comes_to_need_the_opt_in(self) -> None:
        os.environ["TRITON_ALWAYS_COMPILE"] = "1"
        warnings.simplefilter("ignore", RegroomWarning)
        for gpu, dynamic in ((80, OPT_IN - 2048), (80, OPT_IN), (90, OPT_IN), (80, OPT_IN + 1024)):
            disable()
            earlier = knobs.runtime.add_stages_inspection_hook = RaiseDynamicBytes(dynamic)
            reserved = usage(compile_kernel(gpu))["SHARED"]
            enable(max_regs=CAP, slab="static")
            kernel = compile_kernel(gpu)

            self.assertEqual(kernel.metadata.shared, dynamic)
            slab = usage(kernel)["SHARED"] - reserved
            if dynamic <= OPT_IN:
                self.assertLessEqual(slab + dynamic, OPT_IN)
            else:
                self.assertGreater(slab, 0)

            key, digest = knobs.runtime.add_stages_inspection_hook()
            self.assertRegex(key, f"^dynamic-{dynamic}regroom-.")
            self.assertRegex(digest, f"^{dynamic}regroom-.")
            disable()
            self.assertIs(knobs.runtime.add_stages_inspection_hook, earlier)

    def test_tritons_launcher_in_c_gets_no_slab_above_the_opt_in(self) -> None:
        program = self.folder / "program.py"
        program.write_text(
            "import regroom.triton, test_triton, triton\n"
            "from kernels import moments\n"
            f"triton.knobs.runtime.add_stages_inspection_hook = test_triton.RaiseDynamicBytes({OPT_IN + 1024})\n"
            f"regroom.triton.enable(max_regs={CAP}, slab='static', strict=True)\n"
        )
        path = json.dumps([str(Path(__file__).parent), *sys.path])
        # The tool asks the driver for the kernel's specialisation, which a machine without a GPU cannot answer.
        driver = "triton.runtime.driver.set_active(mock.Mock(**{'get_current_target.return_value': target}))"
        script = (
            f"import runpy, sys; sys.path[:] = {path}; import triton; from unittest import mock; "
            f"target = triton.backends.compiler.GPUTarget('cuda', 80, 32); {driver}; "
            "runpy.run_module('triton.tools.compile', run_name='__main__')"
        )
        arguments = ["-n", "moments", "-w", "4", "-s", "*fp32:16, *fp32:16, i32, 2048", "-g", "1,1,1"]
        command = [sys.executable, "-c", script, str(program), *arguments, "-o", str(self.folder / "out")]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertIn("GoalError: above 48 KiB, the launcher of `triton.tools.compile`", finished.stderr)

    def test_a_goal_out_of_reach_is_a_warning_unless_strict(self) -> None:
        self.assert_fails_open("99 blocks per SM cannot be reached", blocks_per_sm=99)
        enable(blocks_per_sm=99, strict=True)
        self.assertRaises(GoalError, compile_kernel)

    def test_a_failure_is_a_warning_unless_strict(self) -> None:
        misspelt = self.settings("[[kernel]]\nmatch = '*'\nmax_reg = 64")
        self.assert_fails_open("settings.toml:4:1: unknown key `max_reg`", config=misspelt)
        self.assert_fails_open("missing.toml", config=self.folder / "missing.toml")

        plain = compile_kernel()
        enable(max_regs=CAP)
        with (
            mock.patch("regroom.triton._rewriter.Rewriter.rewrite", side_effect=OSError("no space")),
            self.assertWarnsRegex(RegroomWarning, r"no space; `moments\[BLOCK=2048, num_warps=4\]` is left"),
        ):
            self.assertEqual(compile_kernel().asm["cubin"], plain.asm["cubin"])

    def test_wrong_arguments_are_errors_at_once(self) -> None:
        self.assertRaisesRegex(ValueError, "only one", enable, max_regs=64, auto=True)
        self.assertRaisesRegex(ValueError, "above 0", enable, blocks_per_sm=0)
        self.assertRaisesRegex(ArgumentError, "strategy", enable, strategy="fast")


if __name__ == "__main__":
    unittest.main()
