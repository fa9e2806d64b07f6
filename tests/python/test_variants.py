"""Tests of `variants` with Triton's real JIT and autotuner. The driver and the timer are stand-ins."""

import os
import subprocess
import sys
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import kernels
import nogpu
import triton
from common import FLOAT, TritonTest
from regroom import ArgumentError
from regroom.triton import decision, enable, variants
from triton.backends.compiler import GPUTarget

#: A launch's binary and its dynamic shared bytes.
Launch = tuple[bytes, int]


def config(block: int = 4096, warps: int = 4, **others: Any) -> Any:
    return triton.Config({"BLOCK": block}, num_warps=warps, **others)


class VariantsTest(TritonTest):
    def tuner(self, configs: list[Any], time_of: Callable[[Launch], float] = lambda _: 1.0, **options: Any) -> Any:
        """Returns an autotuner whose timer notes in `self.timed` what it has been given to time."""
        self.timed: list[Launch] = []

        def timer(call: Callable[[], None], quantiles: Any) -> list[float]:
            call()
            self.timed.append(self.driver.launches[-1])
            return [time_of(self.timed[-1])] * 3

        kernels.softmax_backward.device_caches.clear()
        return triton.autotune(configs, key=["N"], do_bench=timer, **options)(kernels.softmax_backward)

    def launch(self, tuner: Any, tensor: Any = FLOAT) -> Any:
        return tuner[(1,)](tensor, tensor, tensor, 4096)

    def untouched(self, block: int = 4096) -> Launch:
        kernels.softmax_backward[(1,)](FLOAT, FLOAT, FLOAT, 4096, BLOCK=block)
        return self.driver.launches[-1]

    def test_whichever_build_is_fastest_wins_and_each_is_timed_once(self) -> None:
        os.environ["REGROOM_CACHE"] = str(self.folder / "decisions")
        untouched = self.untouched()
        self.launch(self.tuner(variants([config()])))
        builds = self.timed
        self.assertEqual(builds[0], untouched)
        self.assertEqual(len(builds), len(set(builds)))
        # Three steps and a plain cap, which spills and so is too bold for `auto`. `no-spills` has nothing to do.
        usages = [nogpu.usage(cubin) for cubin, _ in builds]
        self.assertGreaterEqual(len({usage["REG"] for usage in usages}), 4)
        self.assertTrue(any(usage["STACK"] > 0 for usage in usages))
        self.assertTrue(any(shared > untouched[1] for _, shared in builds))
        self.assertLess(len(builds), len(variants([config()])))

        # The hook's own goal must reach neither the untouched build nor the others.
        enable(max_regs=32)
        for fastest in builds:
            tuner = self.tuner(variants([config()]), lambda launch: 1.0 if launch == fastest else 2.0)  # noqa: B023
            kernel = self.launch(tuner)
            self.assertEqual(self.timed, builds)
            self.assertEqual(self.driver.launches[-1], fastest)
            self.assertEqual(decision(kernel).rewritten, fastest != untouched)

    def test_stored_results_name_the_winner_and_are_not_shared_with_plain_tuning(self) -> None:
        def fewest_registers(launch: Launch) -> float:
            return nogpu.usage(launch[0])["REG"]

        configs = [config(), config(warps=32)]
        self.launch(self.tuner(configs, cache_results=True))
        self.launch(self.tuner(variants(configs[:1]), fewest_registers, cache_results=True))
        winner = self.driver.launches[-1]
        self.assertLess(fewest_registers(winner), fewest_registers(self.untouched()))

        with mock.patch("regroom.triton._rewriter.run", side_effect=AssertionError("nothing should be built")):
            tuner = self.tuner(variants(configs[:1]), cache_results=True)
            kernel = self.launch(tuner)
        self.assertEqual((self.timed, self.driver.launches[-1]), ([], winner))
        self.assertEqual(decision(kernel).name, "softmax_backward[BLOCK=4096, num_warps=4, step 3]")

        # The key does not tell this specialisation apart, so it gets the winner's goal without being timed.
        other = self.launch(tuner, nogpu.Tensor(triton.language.float32, address=0x10004))
        self.assertEqual(self.timed, [])
        self.assertNotEqual(other.asm["cubin"], winner[0])

        self.launch(self.tuner(configs, cache_results=True))
        self.assertEqual((self.timed, self.driver.launches[-1]), ([], self.untouched()))

    def test_a_process_without_regroom_leaves_nothing_under_a_variants_key(self) -> None:
        variant = variants([config()])[-1]
        launch = f"kernels.softmax_backward[(1,)](f, f, f, 4096, **{variant.all_kwargs()!r})"
        program = f"import kernels, nogpu, triton; nogpu.use(80); f = nogpu.Tensor(triton.language.float32); {launch}"
        subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, check=True)
        self.assertTrue(decision(self.launch(self.tuner([variant]))).rewritten)

    def test_a_model_of_performance_prunes_configurations_and_not_variants(self) -> None:
        seen: list[Any] = []

        def early(configs: list[Any], *_: Any, **__: Any) -> list[Any]:
            seen.extend(configs)
            return [config(it.kwargs["BLOCK"]) for it in configs]

        pruning = {"early_config_prune": early, "perf_model": lambda BLOCK, **_: BLOCK, "top_k": 2}
        tuner = self.tuner(variants([config(512), config(128), config(256)]), prune_configs_by=pruning)
        self.launch(tuner)
        self.assertEqual(seen, [config(512), config(128), config(256)])
        self.assertEqual(self.timed, [self.untouched(128), self.untouched(256)])
        self.assertEqual(len(tuner.configs_timings), len(variants([config(), config()])))

    def test_a_configuration_that_cannot_run_loses_and_its_hook_comes_first(self) -> None:
        shapes = []
        hooked = config(128, pre_hook=lambda arguments: shapes.append(arguments["BLOCK"]))
        with mock.patch.object(self.driver.utils, "load_binary", return_value=(1, b"", 32, 0, 128)):
            tuner = self.tuner(variants([config(256, warps=8), hooked]))
            self.launch(tuner)
        self.assertEqual((tuner.best_config.num_warps, len(self.timed), set(shapes)), (4, 1, {128}))

    def test_equal_builds_are_timed_once_where_triton_stores_no_ptx(self) -> None:
        os.environ["TRITON_STORE_BINARY_ONLY"] = "1"
        self.launch(self.tuner(variants([config(128)])))
        self.assertEqual(self.timed, [self.untouched(128)])

    def test_an_autotuner_further_in_times_real_launches(self) -> None:
        inner = self.tuner([triton.Config({"BLOCK": block}, None, None, None) for block in (128, 256)])
        outer = triton.autotune(variants([triton.Config({})]), key=["N"], do_bench=lambda call, **_: (call(), [1])[1])
        self.launch(outer(inner))
        self.assertEqual(self.timed, [self.untouched(128), self.untouched(256)])

    def test_where_triton_cannot_tell_variants_apart_there_are_none(self) -> None:
        for variable in ("TRITON_INTERPRET", "TRITON_KERNEL_DUMP", "TRITON_KERNEL_OVERRIDE"):
            with mock.patch.dict(os.environ, {variable: "1"}):
                self.assertEqual(variants([config()]), [config()])

    def test_another_makers_gpu_gets_the_configurations_as_they_were(self) -> None:
        configs = [config(128), config(256)]
        tuner = self.tuner(variants(configs))
        with mock.patch.object(self.driver, "get_current_target", return_value=GPUTarget("hip", "gfx942", 64)):
            self.assertEqual(tuner.prune_configs({}), configs)

    def test_only_configurations_are_taken_and_none_is_changed(self) -> None:
        own = config(ir_override="mine.ptx")
        self.assertEqual(variants(iter([own])), [own])
        self.assertEqual(variants(variants([config()])), variants([config()]))
        self.assertRaisesRegex(ArgumentError, "a list of triton.Config", variants, config())
        self.assertRaisesRegex(ArgumentError, "has a dict", variants, [{"BLOCK": 128}])


if __name__ == "__main__":
    unittest.main()
