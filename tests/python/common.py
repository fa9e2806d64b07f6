"""What the tests with Triton have in common: empty caches, no settings, and warnings that are errors."""

import os
import tempfile
import unittest
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import kernels
import nogpu
import triton
from regroom import RegroomWarning
from regroom.triton import disable
from triton import knobs

HALF, FLOAT = nogpu.Tensor(triton.language.float16), nogpu.Tensor(triton.language.float32)


def spilling_kernel() -> Any:
    """Launches a kernel that spills, and whose slab needs more than 48 KiB."""
    kernels.layer_norm_backward.device_caches.clear()
    arguments = [*[HALF] * 4, *[FLOAT] * 4, 4096, 16384, 32]
    return kernels.layer_norm_backward[(1,)](*arguments, BLOCK=16384, num_warps=16)


class TritonTest(unittest.TestCase):
    def setUp(self) -> None:
        # Every path that passes between Triton, the hook and the command has a space and a quote in it.
        folder = tempfile.TemporaryDirectory(prefix="it's a test ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "tmp").mkdir()

        environment = {"TRITON_CACHE_DIR": str(self.folder / "cache"), "REGROOM_CONFIG": "none"}
        environment |= {"REGROOM_CACHE": "none", "REGROOM_STRICT": "0", "REGROOM_VERBOSE": "0"}
        # Triton 3.9 warns if this is left to its default.
        environment["TRITON_DEFAULT_FP_FUSION"] = "1"
        self.enterContext(mock.patch.dict(os.environ, environment))
        self.enterContext(mock.patch.object(tempfile, "tempdir", str(self.folder / "tmp")))
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", RegroomWarning)
        self.driver = nogpu.use(80)
        for kernel in (kernels.moments, kernels.softmax_backward):
            kernel.device_caches.clear()

    def tearDown(self) -> None:
        disable()
        knobs.runtime.add_stages_inspection_hook = None

    def settings(self, text: str) -> Path:
        path = self.folder / "settings.toml"
        path.write_text(f"version = 1\n{text}\n")
        return path
