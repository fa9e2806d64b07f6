"""Lets `torch.compile` build kernels for an A100 that is not there.

Dynamo, AOTAutograd, Inductor, its workers and its static launcher are the real ones. The tensors are fake, so a graph
is compiled and its kernels are loaded, but it is not run.
"""

import ctypes
import dataclasses
import os
import subprocess
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import nogpu
import torch
import triton
from torch._dynamo.device_interface import CudaInterface
from torch._inductor.compile_fx import compile_fx
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._subclasses import FakeTensorMode

A100 = types.SimpleNamespace(
    name="A100",
    gcnArchName="A100",
    major=8,
    minor=0,
    multi_processor_count=108,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    total_memory=40 << 30,
    shared_memory_per_block_optin=163 << 10,
    shared_memory_per_multiprocessor=164 << 10,
    L2_cache_size=40 << 20,
)


def build_driver(folder: Path) -> Path:
    library = folder / "libcuda.so.1"
    source = Path(__file__).with_name("libcuda_for_torch.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", source, "-o", library], check=True)
    return library


def use(library: Path) -> ctypes.CDLL:
    """Puts the stand-ins in place, and returns that of the driver."""
    # torch asks the real driver, if there is one, and remembers that it has no GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.cuda.is_available()
    os.environ["CUOBJDUMP"] = triton.knobs.nvidia.cuobjdump.path
    vars(torch.cuda).update(
        get_device_properties=lambda device=None: A100,
        get_device_capability=lambda device=None: (A100.major, A100.minor),
        current_device=lambda: 0,
        device_count=lambda: 1,
        _exchange_device=lambda device: 0,
        _maybe_exchange_device=lambda device: 0,
    )
    results = {"is_available": True, "exchange_device": 0, "maybe_exchange_device": 0, "synchronize": None}
    for name, result in results.items():
        setattr(CudaInterface, name, staticmethod(lambda *_, result=result: result))
    for name in ("current_device", "device_count", "get_device_properties"):
        setattr(CudaInterface, name, staticmethod(getattr(torch.cuda, name)))
    use_in_triton()
    return ctypes.CDLL(str(library))


def use_in_triton() -> None:
    """Inductor looks among Triton's back ends for the one whose driver is active."""
    nogpu.use(80)
    driver = type(triton.runtime.driver.active)
    driver.is_active = staticmethod(lambda: True)
    backends = triton.backends.backends
    backends["nvidia"] = dataclasses.replace(backends["nvidia"], driver=driver)


def tensor(*shape: int, dtype: Any = torch.float32) -> Any:
    with FakeTensorMode():
        return torch.empty(shape, dtype=dtype, device="cuda")


def kernels_of(function: Callable[..., Any], *tensors: Any) -> list[Any]:
    """Compiles a function afresh, but for Inductor's caches, and returns the autotuner of each kernel that is loaded."""
    loaded = []
    make_launchers = CachingAutotuner._make_launchers

    def record(autotuner: Any) -> None:
        make_launchers(autotuner)
        if autotuner not in loaded:
            loaded.append(autotuner)

    def compile_only(graph: Any, inputs: list[Any]) -> Callable[..., Any]:
        # torch 2.10 takes only fake tensors of its own making.
        mode = torch._guards.TracingContext.get().fake_mode
        compile_fx(graph, [mode.from_tensor(given, static_shapes=True) for given in inputs])
        return lambda *_: [tensors[0]]

    torch.compiler.reset()
    # A module that is already loaded would not load its kernels again.
    torch._inductor.codecache.PyCodeCache.cache_clear()
    with mock.patch.object(CachingAutotuner, "_make_launchers", record):
        torch.compile(function, backend=compile_only, fullgraph=True)(*tensors)
    return loaded


def softmax_of_rows(table: Any, weights: Any, rows: Any) -> Any:
    """Inductor makes one kernel of this, which takes more than 72 registers and asserts that the rows exist."""
    return (torch.nn.functional.layer_norm(table, weights.shape, weights) + table[rows]).softmax(-1)


def softmax_launcher() -> Any:
    [kernel] = kernels_of(softmax_of_rows, tensor(4096, 1024), tensor(1024), tensor(4096, dtype=torch.int64))
    return kernel.launchers[0]
