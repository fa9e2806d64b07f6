//! This module works out how a kernel of the manifest is launched at each block size of its sweep.

use toml::Spanned;

use super::manifest::{Dimensions, ExtraLaunch, Kernel, Manifest, unquoted};
use crate::Error;
use crate::shared::Size;
use crate::target::BlockSize;

#[derive(Clone, Copy)]
pub(super) struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: BlockSize,
    pub dynamic_shared: u32,
}

/// Returns a launch for each block size of the kernel's sweep. If the sweep has none, the kernel's own is used.
pub(super) fn of_kernel(manifest: &Manifest, listed: &Spanned<Kernel>) -> Result<Vec<LaunchConfig>, Error> {
    let kernel = listed.get_ref();
    let swept = &manifest.sweep_of(kernel).blocks;
    let block_sizes = if swept.is_empty() { std::slice::from_ref(&kernel.block) } else { swept };

    let mut launches = Vec::new();
    for given in block_sizes {
        let block = block(manifest, given)?;
        let grid = grid(manifest, listed, (&kernel.grid, &kernel.threads), block, !swept.is_empty())?;
        let dynamic_shared = dynamic_shared(manifest, kernel.dynamic_shared.as_ref(), block)?;
        launches.push(LaunchConfig { grid, block, dynamic_shared });
    }
    Ok(launches)
}

/// Returns the launch of a step before or after `kernel`.
///
/// `same_as` is the kernel's own launch if the step runs that kernel again. Its variants are built for that launch.
pub(super) fn of_step(
    manifest: &Manifest,
    kernel: &Kernel,
    listed: &Spanned<ExtraLaunch>,
    same_as: Option<LaunchConfig>,
) -> Result<LaunchConfig, Error> {
    let step = listed.get_ref();
    let size = (&step.grid, &step.threads);
    match (same_as, &step.block) {
        (Some(launch), None) if step.dynamic_shared.is_none() => {
            if step.grid.is_none() && step.threads.is_none() {
                return Ok(launch);
            }
            let is_swept = !manifest.sweep_of(kernel).blocks.is_empty();
            Ok(LaunchConfig { grid: grid(manifest, listed, size, launch.block, is_swept)?, ..launch })
        }
        (Some(_), _) => Err(manifest.mistake(
            listed,
            "this is the same kernel, so it has the same `block` and `dynamic_shared`; leave them out",
        )),
        (None, None) => Err(manifest.mistake(listed, "missing field `block`")),
        (None, Some(given)) => {
            let block = block(manifest, given)?;
            let dynamic_shared = dynamic_shared(manifest, step.dynamic_shared.as_ref(), block)?;
            Ok(LaunchConfig { grid: grid(manifest, listed, size, block, false)?, block, dynamic_shared })
        }
    }
}

fn block(manifest: &Manifest, given: &Spanned<Dimensions>) -> Result<BlockSize, Error> {
    let [x, y, z] = three_dimensions(manifest, given)?;
    BlockSize::new(x, y, z).map_err(|error| manifest.mistake(given, error))
}

/// The keys `grid` and `threads` of one table.
type GridOrThreads<'a> = (&'a Option<Spanned<Dimensions>>, &'a Option<Spanned<Dimensions>>);

fn grid<T>(
    manifest: &Manifest,
    table: &Spanned<T>,
    size: GridOrThreads<'_>,
    block: BlockSize,
    is_block_swept: bool,
) -> Result<[u32; 3], Error> {
    match size {
        (Some(grid), None) if is_block_swept => {
            Err(manifest.mistake(grid, "a sweep of block sizes needs `threads` instead of `grid`"))
        }
        (Some(grid), None) => three_dimensions(manifest, grid),
        (None, Some(threads)) => grid_for_threads(manifest, threads, block),
        _ => Err(manifest.mistake(table, "give either `grid` or `threads`")),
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

fn dynamic_shared(manifest: &Manifest, given: Option<&Spanned<toml::Value>>, block: BlockSize) -> Result<u32, Error> {
    let Some(given) = given else { return Ok(0) };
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
