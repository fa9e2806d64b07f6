//! What a profile tells, and how single launches add up to that.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::Error;
use crate::symbols::{Detail, Match, Matcher};
use crate::target::BlockSize;
use crate::target::nvptx::gpu::Gpu;

/// Beyond so many shapes of one kernel, similar ones are counted as one.
const MOST_EXACT_SHAPES: usize = 128;

/// The kernels of one run of a program.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    /// The most time comes first. There is at least one.
    pub kernels: Vec<ProfiledKernel>,
    /// The kinds of device that ran kernels, as far as the file tells.
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Device {
    pub name: Option<String>,
    /// AMD's devices have none.
    pub gpu: Option<Gpu>,
    pub multiprocessors: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct ProfiledKernel {
    /// The name as the profiler spells it.
    pub name: String,
    /// The mangled name, if the file has it.
    pub symbol: Option<String>,
    /// How much of the name the profiler has kept.
    pub detail: Detail,
    pub launches: u64,
    pub total_us: f64,
    /// The fewest and the most blocks in a grid.
    pub grid_blocks: Option<RangeInclusive<u64>>,
    /// The most time comes first. Every launch is in one of them.
    pub shapes: Vec<Shape>,
    /// The profiler has rounded the dynamic shared bytes, which may be off by this much.
    pub shared_error: u32,
}

/// Launches of one kernel that were alike. What the profile does not tell is `None`.
///
/// A kernel can have another grid in every launch. Once it has many shapes, one shape stands for all launches whose
/// grids and bytes are within a quarter of each other, and it has the largest of those.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Shape {
    pub block: Option<BlockSize>,
    /// The profile has only the number of threads, so `block` has them all in x.
    pub is_threads_only: bool,
    /// The number of blocks in the grid.
    pub grid_blocks: Option<u64>,
    pub dynamic_shared: Option<u32>,
    /// Static and dynamic bytes together.
    pub total_shared: Option<u32>,
    pub registers: Option<u32>,
    pub launches: u64,
    pub total_us: f64,
}

impl Profile {
    /// Returns the time of all kernels.
    pub fn total_us(&self) -> f64 {
        self.kernels.iter().map(|kernel| kernel.total_us).sum()
    }
}

impl ProfiledKernel {
    /// Returns which of the matcher's symbols this kernel is.
    pub fn find_in<'a>(&self, matcher: &'a Matcher) -> Match<'a> {
        matcher.find(&self.name, self.symbol.as_deref(), self.detail)
    }

    /// Returns the distinct blocks. The one that holds the most time comes first.
    pub fn blocks(&self) -> Vec<BlockSize> {
        let mut times: FxHashMap<[u32; 3], (BlockSize, f64)> = FxHashMap::default();
        for shape in &self.shapes {
            if let Some(block) = shape.block {
                times.entry(block.dimensions()).or_insert((block, 0.0)).1 += shape.total_us;
            }
        }
        let mut times: Vec<_> = times.into_values().collect();
        times.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.dimensions().cmp(&other.0.dimensions())));
        times.into_iter().map(|(block, _)| block).collect()
    }

    /// Returns the block that holds the most time.
    pub fn usual_block(&self) -> Option<BlockSize> {
        self.blocks().first().copied()
    }

    /// Returns the shape that holds the most time among those with the usual block.
    pub fn usual_shape(&self) -> Option<&Shape> {
        let block = self.usual_block();
        self.shapes.iter().find(|shape| shape.block == block)
    }

    pub fn most_dynamic_shared(&self) -> Option<u32> {
        self.shapes.iter().filter_map(|shape| shape.dynamic_shared).max()
    }

    pub fn most_total_shared(&self) -> Option<u32> {
        self.shapes.iter().filter_map(|shape| shape.total_shared).max()
    }

    pub fn most_registers(&self) -> Option<u32> {
        self.shapes.iter().filter_map(|shape| shape.registers).max()
    }
}

/// All of a shape but its counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ShapeKey {
    block: Option<[u32; 3]>,
    registers: Option<u32>,
    sizes: [Option<u64>; 3],
    is_rounded: bool,
}

impl Shape {
    /// Returns one launch of which only the time is known.
    pub(super) fn lasting(total_us: f64) -> Self {
        Self { launches: 1, total_us, ..Self::default() }
    }

    pub(super) fn key(&self) -> ShapeKey {
        let sizes = [self.grid_blocks, self.dynamic_shared.map(u64::from), self.total_shared.map(u64::from)];
        ShapeKey { block: self.block.map(BlockSize::dimensions), registers: self.registers, sizes, is_rounded: false }
    }

    fn absorb(&mut self, other: &Self) {
        self.grid_blocks = self.grid_blocks.max(other.grid_blocks);
        self.dynamic_shared = self.dynamic_shared.max(other.dynamic_shared);
        self.total_shared = self.total_shared.max(other.total_shared);
        self.launches = self.launches.saturating_add(other.launches);
        self.total_us += other.total_us;
    }
}

impl ShapeKey {
    fn rounded(self) -> Self {
        Self { sizes: self.sizes.map(|size| size.map(highest_bits)), is_rounded: true, ..self }
    }

    pub fn with_rounded_grid(mut self) -> Self {
        self.sizes[0] = self.sizes[0].map(highest_bits);
        Self { is_rounded: true, ..self }
    }
}

/// Keeps the three highest bits, so sizes that come out the same are within a quarter of each other.
fn highest_bits(size: u64) -> u64 {
    let dropped = size.checked_ilog2().unwrap_or(0).saturating_sub(2);
    size >> dropped << dropped
}

/// A kernel in a [`Tally`].
#[derive(Clone, Copy)]
pub(super) struct KernelId(u32);

/// Adds launches up as a reader meets them.
#[derive(Default)]
pub(super) struct Tally {
    /// A kernel is known by its symbol if it has one, and else by its name.
    ids: FxHashMap<String, KernelId>,
    kernels: Vec<(ProfiledKernel, FxHashMap<ShapeKey, Shape>)>,
    devices: Vec<Device>,
    detail: Detail,
    pub shared_error: u32,
}

impl Tally {
    pub fn with_detail(detail: Detail) -> Self {
        Self { detail, ..Self::default() }
    }

    pub fn kernel(&mut self, name: &str, symbol: Option<&str>) -> KernelId {
        if let Some(&id) = self.ids.get(symbol.unwrap_or(name)) {
            return id;
        }
        let id = KernelId(self.kernels.len() as u32);
        self.ids.insert(symbol.unwrap_or(name).to_owned(), id);
        let kernel = ProfiledKernel {
            name: name.to_owned(),
            symbol: symbol.map(str::to_owned),
            detail: self.detail,
            launches: 0,
            total_us: 0.0,
            grid_blocks: None,
            shapes: Vec::new(),
            shared_error: 0,
        };
        self.kernels.push((kernel, FxHashMap::default()));
        id
    }

    pub fn add(&mut self, kernel: KernelId, shape: Shape) {
        let (kernel, shapes) = &mut self.kernels[kernel.0 as usize];
        if let Some(blocks) = shape.grid_blocks {
            let (fewest, most) = kernel.grid_blocks.take().map_or((blocks, blocks), RangeInclusive::into_inner);
            kernel.grid_blocks = Some(fewest.min(blocks)..=most.max(blocks));
        }
        let mut key = shape.key();
        if shapes.len() >= MOST_EXACT_SHAPES && !shapes.contains_key(&key) {
            key = key.rounded();
        }
        shapes.entry(key).and_modify(|known| known.absorb(&shape)).or_insert(shape);
    }

    pub fn ran_on(&mut self, device: Device) {
        if device != Device::default() && !self.devices.contains(&device) {
            self.devices.push(device);
        }
    }

    /// If no kernel was launched, the error ends in `advice`.
    pub fn finish(self, advice: &str) -> Result<Profile, Error> {
        let mut kernels = Vec::new();
        for (mut kernel, shapes) in self.kernels {
            kernel.shapes = shapes.into_values().collect();
            kernel
                .shapes
                .sort_by(|one, other| other.total_us.total_cmp(&one.total_us).then(one.key().cmp(&other.key())));
            for shape in &kernel.shapes {
                kernel.launches = kernel.launches.saturating_add(shape.launches);
                kernel.total_us += shape.total_us;
            }
            // No profiler is finer than a nanosecond, so any further digits come from adding floats.
            kernel.total_us = (kernel.total_us * 1e3).round() / 1e3;
            if !kernel.total_us.is_finite() {
                return Err(Error::input("its times are too large to add up"));
            }
            if kernel.launches > 0 {
                kernels.push(kernel);
            }
        }
        if kernels.is_empty() {
            return Err(Error::input(format!("the profile has no kernels; {advice}")));
        }
        // Every tool can be asked for a function's name alone, and then prints no scopes.
        let has_bare_names = kernels.iter().all(|kernel| !kernel.name.contains('('));
        for kernel in &mut kernels {
            kernel.shared_error = self.shared_error;
            if has_bare_names {
                kernel.detail = Detail::Shortened;
            }
        }
        kernels.sort_by(|one, other| other.total_us.total_cmp(&one.total_us).then(one.name.cmp(&other.name)));
        Ok(Profile { kernels, devices: self.devices })
    }
}

/// Returns the GPU with this compute capability.
pub(super) fn gpu(major: u32, minor: u32) -> Option<Gpu> {
    format!("sm_{major}{minor}").parse().ok()
}

/// Returns `None` for a block of no threads, which is how profilers write one that they do not know.
pub(super) fn block(sizes: [u64; 3]) -> Option<BlockSize> {
    let [x, y, z] = sizes.map(|size| u32::try_from(size).unwrap_or(0));
    // AMD's blocks may be deeper than NVIDIA's.
    BlockSize::new(x, y, z).or_else(|_| BlockSize::new(x.saturating_mul(y).saturating_mul(z), 1, 1)).ok()
}

pub(super) fn total_shared(static_bytes: Option<u32>, dynamic_bytes: Option<u32>) -> Option<u32> {
    static_bytes?.checked_add(dynamic_bytes?)
}

/// Returns the blocks of a grid that counts blocks.
pub(super) fn grid_blocks(sizes: [u64; 3]) -> Option<u64> {
    sizes.into_iter().try_fold(1, u64::checked_mul).filter(|&blocks| blocks > 0)
}

/// Returns the blocks of a grid that counts threads, as AMD's do.
pub(super) fn grid_blocks_of_threads(threads: [u64; 3], block: [u64; 3]) -> Option<u64> {
    if block.contains(&0) {
        return None;
    }
    grid_blocks([0, 1, 2].map(|axis| threads[axis].div_ceil(block[axis])))
}
