"""regroom explains a GPU kernel's registers, and moves them into shared memory.

`analyze` explains a kernel, and `optimize` rewrites the PTX of any JIT. `regroom.triton` and `regroom.torch` rewrite
the kernels of Triton and of `torch.compile` as they are compiled.
"""

import importlib
from typing import TYPE_CHECKING

from ._analyze import analyze
from ._decision import Decision, Figures
from ._errors import ArgumentError, GoalError, InputError, RegroomError, RegroomWarning, ToolError
from ._optimize import Optimized, optimize
from .report import Report

__all__ = [
    "ArgumentError",
    "Decision",
    "Figures",
    "GoalError",
    "InputError",
    "Optimized",
    "RegroomError",
    "RegroomWarning",
    "Report",
    "ToolError",
    "analyze",
    "optimize",
]

if TYPE_CHECKING:
    from . import torch as torch
    from . import triton as triton
else:

    def __getattr__(name: str) -> object:
        """Imports the two modules that need Triton only when they are asked for."""
        if name not in ("torch", "triton"):
            raise AttributeError(f"module 'regroom' has no attribute {name!r}")
        return importlib.import_module(f"regroom.{name}")
