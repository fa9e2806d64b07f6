# mypy: ignore-errors
# Warp reads a kernel's annotations itself, and mypy cannot.
"""Warp kernels that spill, for the test of its recipe."""

import warp as wp

Matrix = wp.types.matrix((12, 12), float)


@wp.kernel(launch_bounds=(256, 2))
def scale(matrices: wp.array(dtype=Matrix), scaled: wp.array(dtype=Matrix)):
    index = wp.tid()
    scaled[index] = matrices[index] * matrices[index][0, 0]


@wp.kernel
def sines(angles: wp.array2d(dtype=float), results: wp.array2d(dtype=float)):
    """Its tiles take 40 KiB of dynamic shared memory, and 80 KiB in the backward kernel."""
    tile = wp.tile_load(angles, shape=(64, 160), storage="shared")
    wp.tile_store(results, wp.tile_map(wp.sin, tile))


@wp.kernel(launch_bounds=64, enable_backward=False)
def narrow(results: wp.array(dtype=float)):
    """It cannot be launched with the module's block, and must not stop the recipe."""
    results[wp.tid()] = 1.0
