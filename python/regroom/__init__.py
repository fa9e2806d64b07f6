"""regroom moves a GPU kernel's registers into shared memory. `regroom.triton` does that for Triton's kernels."""

from ._command import RegroomError, RegroomWarning

__all__ = ["RegroomError", "RegroomWarning"]
