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


@triton.jit
def layer_norm_backward(DX, DY, X, W, MEAN, RSTD, DW, DB, M, N, ROWS, BLOCK: tl.constexpr):
    """Keeps three rows in registers across its loop, and spills from 32 columns for each thread on."""
    program = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    mask = columns < N
    w = tl.load(W + columns, mask=mask, other=0.0).to(tl.float32)
    dw = tl.zeros([BLOCK], tl.float32)
    db = tl.zeros([BLOCK], tl.float32)
    for row in range(program * ROWS, tl.minimum((program + 1) * ROWS, M)):
        x = tl.load(X + row * N + columns, mask=mask, other=0.0).to(tl.float32)
        dy = tl.load(DY + row * N + columns, mask=mask, other=0.0).to(tl.float32)
        rstd = tl.load(RSTD + row)
        xhat = tl.where(mask, (x - tl.load(MEAN + row)) * rstd, 0.0)
        wdy = w * dy
        dw += dy * xhat
        db += dy
        c1 = tl.sum(xhat * wdy) / N
        c2 = tl.sum(wdy) / N
        tl.store(DX + row * N + columns, (wdy - (xhat * c1 + c2)) * rstd, mask=mask)
    tl.store(DW + program * N + columns, dw, mask=mask)
    tl.store(DB + program * N + columns, db, mask=mask)


@triton.jit
def softmax_backward(DX, DY, Y, N, BLOCK: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, BLOCK)
    mask = tl.arange(0, BLOCK) < N
    y = tl.load(Y + at, mask=mask, other=0.0)
    dy = tl.load(DY + at, mask=mask, other=0.0)
    tl.store(DX + at, y * (dy - tl.sum(y * dy)), mask=mask)


@triton.jit
def matmul(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    a = A + m[:, None] * K + k[None, :]
    b = B + k[:, None] * N + n[None, :]
    total = tl.zeros([BM, BN], tl.float32)
    for i in range(0, K, BK):
        rows = tl.load(a, mask=k[None, :] < K - i, other=0.0)
        total = tl.dot(rows, tl.load(b, mask=k[:, None] < K - i, other=0.0), total)
        a += BK
        b += BK * N
    tl.store(C + m[:, None] * N + n[None, :], total.to(tl.float16), mask=(m[:, None] < M) & (n[None, :] < N))


@triton.jit
def centre(X, Y, N, BLOCK: tl.constexpr):
    """Holds a whole row from one masked load while it sums the row."""
    columns = tl.arange(0, BLOCK)
    x = tl.load(X + columns, mask=columns < N, other=0.0)
    tl.store(Y + columns, x - tl.sum(x), mask=columns < N)
