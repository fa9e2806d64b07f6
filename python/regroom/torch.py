"""regroom for the Triton kernels of `torch.compile`.

    import regroom.torch
    regroom.torch.enable()

There is one hook for all of Triton's kernels, whoever has written them, and it keeps Inductor's workers and caches in
step however it is switched on. So these are the functions of `regroom.triton`.
"""

from .triton import disable, enable

__all__ = ["disable", "enable"]
