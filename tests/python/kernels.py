# mypy: ignore-errors
# Triton reads a kernel's annotations itself, so these functions cannot have Python's.
"""Triton kernels for the tests of the hook."""

import triton
import triton.language as tl


@triton.jit
def moments(x_ptr, out_ptr, rows, BLOCK: tl.constexpr):
    """Sums three powers of each column, after scaling each row. The sums stay in registers across the loop."""
    columns = tl.arange(0, BLOCK)
    first = tl.zeros([BLOCK], tl.float32)
    second = tl.zeros([BLOCK], tl.float32)
    third = tl.zeros([BLOCK], tl.float32)
    for row in range(rows):
        x = tl.load(x_ptr + row * BLOCK + columns)
        x *= tl.rsqrt(tl.sum(x * x))
        first += x
        second += x * x
        third += x * x * x
    tl.store(out_ptr + columns, first)
    tl.store(out_ptr + BLOCK + columns, second)
    tl.store(out_ptr + 2 * BLOCK + columns, third)
