"""Tests of the hook under the real `torch.compile`. nogpu_torch.py says what stands in for the GPU.

`tools/test-jits` runs them on the installed wheel, with each release of torch.
"""

import ctypes
import functools
import os
import subprocess
import sys
import tempfile
import threading
import unittest
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import kernels
import nogpu_torch
import regroom.torch
import regroom.triton
import torch
import triton
from nogpu_torch import kernels_of, softmax_launcher, tensor
from regroom import RegroomWarning
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile, shutdown_compile_workers
from torch._inductor.autotune_process import TuningProcess
from torch._inductor.codecache import PersistentCache
from torch._inductor.compile_worker.subproc_pool import SubprocException
from torch._inductor.runtime import triton_helpers
from torch._inductor.utils import fresh_cache

TESTS = Path(__file__).resolve().parent
CAP = 64
OPT_IN = 48 * 1024
# This is an expression, so that a worker needs none of our modules to work it out.
BACKEND_HASH = (
    "(lambda t: t.compiler.make_backend(t.backends.compiler.GPUTarget('cuda', 80, 32)).hash())(__import__('triton'))"
)

library: Path
driver: ctypes.CDLL


def setUpModule() -> None:
    global library, driver
    folder = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    os.environ.update(REGROOM_CONFIG="none", REGROOM_CACHE="none", REGROOM_STRICT="0", REGROOM_VERBOSE="0")
    os.environ.update(TRITON_DEFAULT_FP_FUSION="1", PYTHONWARNINGS="ignore:Failed to initialize NumPy")
    library = nogpu_torch.build_driver(folder)
    driver = nogpu_torch.use(library)
    # The workers of torch 2.10 ask for Triton's driver too. They get this process's path.
    if not hasattr(triton_helpers, "skip_gpu_driver_setup"):
        (folder / "sitecustomize.py").write_text("import nogpu_torch; nogpu_torch.use_in_triton()")
        sys.path.insert(0, str(folder))


def launch(launcher: Any, *numbers: int) -> tuple[int, int]:
    """Returns the static and the dynamic shared bytes that the driver sees at a launch.

    The pointers are null. The numbers are the other arguments, and then the grid if the kernel is a user's.
    """
    pointers = launcher.__code__.co_argcount - len(numbers) - 1
    launcher(*[0] * pointers, *numbers, stream=0)
    return ctypes.c_int.in_dll(driver, "launched_static").value, ctypes.c_int.in_dll(driver, "launched_dynamic").value


def moments_of(kernel: Any, **options: int) -> Any:
    """Compiles a function that launches a kernel of the user's own, and returns that kernel's autotuner."""

    def function(rows: Any, sums: Any) -> Any:
        kernel[(1,)](rows, sums, 100, **options)
        return sums

    found = kernels_of(function, tensor(100, 16384), tensor(3, 16384))
    return next(autotuner for autotuner in found if autotuner.custom_kernel)


class TorchTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(fresh_cache())
        self.enterContext(config.patch(compile_threads=1, static_launch_user_defined_triton_kernels=True))
        self.addCleanup(regroom.torch.disable)
        self.addCleanup(shutdown_compile_workers)
        counters.clear()

    def start_workers(self, method: str = "subprocess") -> None:
        """Returns once Inductor sends every kernel to its workers. After that, compiling one here is a failure."""
        self.enterContext(config.patch(compile_threads=2, worker_start_method=method))
        AsyncCompile.warm_pool()
        AsyncCompile.wait_pool_ready()
        self.assertTrue(AsyncCompile.use_process_pool())
        self.enterContext(mock.patch("triton.compile", side_effect=AssertionError("this is not a worker")))

    def test_a_generated_kernel_is_rewritten_and_launched_with_its_slab(self) -> None:
        plain = softmax_launcher()
        regroom.torch.enable(max_regs=CAP, strategy="demote", strict=True)
        changed = softmax_launcher()
        self.assertGreater(plain.n_regs, CAP)
        self.assertLessEqual(changed.n_regs, CAP)
        self.assertGreater(changed.shared, plain.shared)
        self.assertEqual(launch(changed, 4096, 1024), (0, changed.shared))

    def test_the_static_launcher_opts_in_for_a_large_slab_and_needs_not_for_a_static_one(self) -> None:
        self.assertGreater(moments_of(kernels.moments, BLOCK=16384, num_warps=8).launchers[0].n_spills, 0)
        regroom.torch.enable(max_regs=128, strategy="demote", strict=True)
        [launcher] = moments_of(kernels.moments, BLOCK=16384, num_warps=8).launchers
        self.assertGreater(launcher.shared, OPT_IN)
        self.assertEqual(launch(launcher, 100, 1, 1, 1), (0, launcher.shared))

        regroom.torch.enable(max_regs=128, strategy="demote", slab="static")
        [launcher] = moments_of(kernels.moments, BLOCK=16384, num_warps=8).launchers
        static, dynamic = launch(launcher, 100, 1, 1, 1)
        self.assertGreater(static, OPT_IN // 2)
        self.assertLessEqual(static + dynamic, OPT_IN)

    def test_graph_caches_keep_builds_apart_and_still_hit(self) -> None:
        for cache, hit in (("aot_autograd", "autograd_cache_hit"), ("inductor", "fxgraph_cache_hit")):
            only_inductor = torch._functorch.config.patch(enable_autograd_cache=cache == "aot_autograd")
            with self.subTest(cache), only_inductor, fresh_cache():
                builds = []
                for cap in (None, CAP, 72) * 2:
                    regroom.torch.disable()
                    if cap:
                        regroom.torch.enable(max_regs=cap)
                    counters.clear()
                    launcher = softmax_launcher()
                    builds.append((launcher.n_regs, launcher.shared))
                    self.assertEqual(counters[cache][hit], len(builds) > 3)
                self.assertEqual(len(set(builds)), 3)
                self.assertEqual(builds[:3], builds[3:])

    def test_the_tag_stays_the_users_and_another_thread_has_the_same_keys(self) -> None:
        with torch.compiler.config.patch(cache_key_tag="mine"):
            plain = softmax_launcher().n_regs
            thread = threading.Thread(target=regroom.torch.enable, kwargs={"max_regs": CAP})
            thread.start()
            thread.join()
            self.assertEqual(torch.compiler.config.cache_key_tag, "mine")
            self.assertLess(softmax_launcher().n_regs, plain)
        softmax_launcher()
        self.assertEqual(counters["inductor"]["fxgraph_cache_miss"], 3)

    def test_tuning_results_are_kept_apart(self) -> None:
        def stores() -> tuple[str, Path]:
            configs = [triton.Config({"BLOCK": 256}, num_warps=warps) for warps in (2, 4)]
            autotuner = moments_of(triton.autotune(configs, key=[])(kernels.moments))
            # These are the files of the kernel's best configuration, and of the times of matrix templates.
            return autotuner.save_cache_hook.__self__.local_cache[1], PersistentCache().get_local_cache_path()

        self.enterContext(config.patch(fx_graph_cache=False))
        plain = stores()
        regroom.torch.enable()
        self.assertFalse(set(stores()) & set(plain))
        regroom.torch.disable()
        self.assertEqual(stores(), plain)

    def test_a_graph_whose_backward_pass_has_another_hook_is_not_stored(self) -> None:
        for changes in (True, False):
            torch.compiler.reset()
            regroom.torch.enable()
            matrix = torch.ones(4, 4, requires_grad=True)
            product = torch.compile(lambda a, b: a @ b)(matrix, torch.ones(4, 4))
            if changes:
                regroom.torch.disable()
            product.backward(torch.ones(4, 4))
            self.assertEqual(counters["aot_autograd"]["autograd_cache_saved"], not changes)

    def test_workers_that_were_warm_before_follow_every_change(self) -> None:
        self.enterContext(config.patch(fx_graph_cache=False))
        self.start_workers()
        plain = softmax_launcher().n_regs
        self.assertGreater(plain, 72)

        # The workers build with the settings that were read, which the keys describe.
        settings = self.folder / "regroom.toml"
        settings.write_text(f"version = 1\n[[kernel]]\nmatch = 'triton_per_*'\nmax_regs = {CAP}\n")
        regroom.torch.enable(config=settings)
        settings.unlink()
        self.assertLessEqual(softmax_launcher().n_regs, CAP)
        regroom.triton.enable(max_regs=72)
        self.assertIn(softmax_launcher().n_regs, range(CAP + 1, 73))
        regroom.torch.disable()
        self.assertEqual(softmax_launcher().n_regs, plain)

        settings.write_text("no settings at all")
        regroom.torch.enable(config=settings, strict=True)
        with self.assertRaisesRegex(Exception, "regroom.toml") as raised:
            softmax_launcher()
        self.assertIn(SubprocException.__name__, str(raised.exception))

    def test_workers_that_were_started_with_the_hook_lose_it(self) -> None:
        for method in ("subprocess", "fork"):
            with self.subTest(method):
                regroom.torch.enable(max_regs=CAP)
                shutdown_compile_workers()
                self.start_workers(method)
                pool = AsyncCompile.process_pool()
                self.assertEqual(pool.submit(eval, BACKEND_HASH).result(), eval(BACKEND_HASH))
                regroom.torch.disable()
                self.assertEqual(pool.submit(eval, BACKEND_HASH).result(), eval(BACKEND_HASH))

    def test_the_process_that_times_templates_follows(self) -> None:
        process = TuningProcess(None)
        self.addCleanup(process.shutdown)
        regroom.torch.enable(max_regs=CAP)
        process.put(functools.partial(eval, BACKEND_HASH))
        self.assertEqual(process.get(), eval(BACKEND_HASH))

    def test_a_program_that_knows_nothing_of_regroom_gets_no_graph_of_another_build(self) -> None:
        self.assertGreater(softmax_launcher().n_regs, CAP)
        program = (
            f"import nogpu_torch as it, pathlib; it.use(pathlib.Path({str(library)!r}))\n"
            "print(it.softmax_launcher().n_regs, it.torch._dynamo.utils.counters['inductor']['fxgraph_cache_hit'])"
        )
        runs = [
            # Inductor imports Triton half way through its own import.
            ("import torch._inductor.codecache", f"max_regs={CAP}", 0),
            (f"import regroom.triton; regroom.triton.enable(max_regs={CAP})", "", 1),
        ]
        for start, variable, hits in runs:
            environment = {**os.environ, "REGROOM_TRITON": variable, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
            command = [sys.executable, "-c", f"{start}\n{program}"]
            registers, found = map(int, subprocess.check_output(command, cwd=TESTS, env=environment).split())
            self.assertLessEqual(registers, CAP)
            self.assertEqual(found, hits)

    def test_the_cpp_wrapper_is_given_the_size_with_the_slab(self) -> None:
        self.enterContext(config.patch(use_static_cuda_launcher=False))
        regroom.torch.enable(max_regs=128, strategy="demote", strict=True)
        autotuner = moments_of(kernels.moments, BLOCK=16384, num_warps=8)
        with config.patch({"triton.store_cubin": True}):
            autotuner.inductor_meta["store_cubin"] = True
            launcher = autotuner.compile_results[0].make_launcher()
        autotuner.save_gpu_kernel(0, launcher)
        saved = torch._inductor.codecache.CudaKernelParamCache.get(autotuner.inductor_meta["kernel_name"])
        self.assertGreater(saved["shared_mem"], OPT_IN)
        self.assertIn(f"%regroom_size, {saved['shared_mem']};", launcher.bin.asm["ptx"])
        self.assertEqual(Path(saved["cubin_path"]).read_bytes(), launcher.bin.asm["cubin"])

    def test_variants_count_as_the_configuration_that_they_come_from(self) -> None:
        configs = [triton.Config({"BLOCK": 2048}, num_warps=warps) for warps in (4, 8)]

        def builds(configs: list[Any], pruning: Any = None) -> list[tuple[int, int, int]]:
            autotuner = moments_of(triton.autotune(configs, key=[], prune_configs_by=pruning)(kernels.moments))
            return [(it.config.num_warps, it.n_regs, it.shared) for it in autotuner.launchers]

        with warnings.catch_warnings():
            warnings.simplefilter("error", RegroomWarning)
            self.assertEqual(builds(regroom.triton.variants(configs)), builds(configs))
            # torch prunes by itself, and counts each variant.
            pruning = {"perf_model": lambda num_warps, **_: -num_warps, "top_k": 2}
            self.assertEqual(builds(regroom.triton.variants(configs), pruning), builds(configs[1:]))
        regroom.torch.enable(max_regs=CAP)
        self.assertLessEqual(builds(regroom.triton.variants(configs))[0][1], CAP)


if __name__ == "__main__":
    unittest.main()
