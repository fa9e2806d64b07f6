"""A stand-in for Triton's driver, so that its JIT, its autotuner and its caches run without a GPU. Nothing is executed."""

import re
import subprocess
import tempfile
import types
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

SHARED_PER_BLOCK = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}


def usage(cubin: bytes) -> dict[str, int]:
    """Returns what cuobjdump finds in a binary: REG, STACK, SHARED and others."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return {name: int(value) for name, value in re.findall(r"([A-Z]+):(\d+)", listing)}


class Tensor:
    def __init__(self, dtype: Any, address: int = 0x10000) -> None:
        self.dtype = dtype
        self._address = address

    def data_ptr(self) -> int:
        return self._address


class Driver:
    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        #: The binary and the dynamic shared bytes of each launch.
        self.launches: list[tuple[bytes, int]] = []
        self.utils = types.SimpleNamespace(
            load_binary=self._load,
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": SHARED_PER_BLOCK[device]},
        )

    def _load(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[Any, ...]:
        found = usage(cubin)
        # The binary stands for the handle of its function.
        return 1, cubin, found["REG"], found["STACK"] // 4, 1024

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        return lambda x, y, z, stream, function, *others: self.launches.append((function, metadata.shared))

    def get_current_device(self) -> int:
        return self.gpu

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.gpu, 32)


def use(gpu: int) -> Driver:
    driver = Driver(gpu)
    triton.runtime.driver.set_active(driver)
    return driver
