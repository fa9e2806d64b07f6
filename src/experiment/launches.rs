//! This module works out how a kernel of the manifest is launched at each block size of its sweep.

use toml::Spanned;

use super::manifest::{Dimensions, Kernel, Manifest, unquoted};
use crate::Error;
use crate::shared::Size;
use crate::target::BlockSize;

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub grid: [u32; 3],
    pub block: BlockSize,
    pub dynamic_shared: u32,
}

/// Returns a launch for each block size of the kernel's sweep. If the sweep has none, the kernel's own is used.
pub(super) fn of_kernel(manifest: &Manifest, listed: &Spanned<Kernel>) -> Result<Vec<Launch>, Error> {
    let kernel = listed.get_ref();
    let swept = &manifest.sweep_of(kernel).blocks;
    let block_sizes = if swept.is_empty() { std::slice::from_ref(&kernel.block) } else { swept };

    let mut launches = Vec::new();
    for given in block_sizes {
        let [x, y, z] = three_dimensions(manifest, given)?;
        let block = BlockSize::new(x, y, z).map_err(|error| manifest.mistake(given, error))?;
        let grid = grid(manifest, listed, block)?;
        let dynamic_shared = dynamic_shared(manifest, kernel, block)?;
        launches.push(Launch { grid, block, dynamic_shared });
    }
    Ok(launches)
}

fn grid(manifest: &Manifest, listed: &Spanned<Kernel>, block: BlockSize) -> Result<[u32; 3], Error> {
    let kernel = listed.get_ref();
    let sweeps_blocks = !manifest.sweep_of(kernel).blocks.is_empty();
    match (&kernel.grid, &kernel.threads) {
        (Some(grid), None) if sweeps_blocks => {
            Err(manifest.mistake(grid, "a sweep of block sizes needs `threads` instead of `grid`"))
        }
        (Some(grid), None) => three_dimensions(manifest, grid),
        (None, Some(threads)) => grid_for_threads(manifest, threads, block),
        _ => Err(manifest.mistake(listed, "give either `grid` or `threads`")),
    }
}

/// Returns the grid that has exactly `threads` in each dimension.
fn grid_for_threads(manifest: &Manifest, threads: &Spanned<Dimensions>, block: BlockSize) -> Result<[u32; 3], Error> {
    let total = three_dimensions(manifest, threads)?;
    let mut grid = [0; 3];
    for (axis, per_block) in block.dimensions().into_iter().enumerate() {
        if !total[axis].is_multiple_of(per_block) {
            return Err(manifest.mistake(threads, format!("this is not a whole number of blocks of {block}")));
        }
        grid[axis] = total[axis] / per_block;
    }
    Ok(grid)
}

fn dynamic_shared(manifest: &Manifest, kernel: &Kernel, block: BlockSize) -> Result<u32, Error> {
    let Some(given) = &kernel.dynamic_shared else { return Ok(0) };
    if let Some(size) = Size::parse(&unquoted(given.get_ref()))
        && let Ok(bytes) = u32::try_from(size.bytes(block.threads()))
    {
        return Ok(bytes);
    }
    Err(manifest.mistake(given, "expected bytes, as 4096 or \"4*threads\""))
}

/// Returns x, y and z. A dimension that is left out is 1.
fn three_dimensions(manifest: &Manifest, given: &Spanned<Dimensions>) -> Result<[u32; 3], Error> {
    let sizes = match given.get_ref() {
        Dimensions::One(size) => std::slice::from_ref(size),
        Dimensions::Several(sizes) => sizes,
    };
    if !(1..=3).contains(&sizes.len()) || sizes.contains(&0) {
        return Err(manifest.mistake(given, "expected a positive number, or a list of up to three"));
    }

    let mut dimensions = [1; 3];
    dimensions[..sizes.len()].copy_from_slice(sizes);
    Ok(dimensions)
}
