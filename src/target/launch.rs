//! Block sizes and the bounds that a kernel puts on them.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// The most threads that a block can have, on both targets.
pub(crate) const MOST_THREADS: u32 = 1024;
/// Under a bound on threads alone, a kernel keeps its resident warps at every block from this size up.
pub(crate) const SMALLEST_KEPT_BLOCK: u32 = 128;
/// The largest size of a block in z.
const MAX_DEPTH: u32 = 64;

/// The shape of a thread block. It parses from `X`, `X,Y` or `X,Y,Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSize([u32; 3]);

impl BlockSize {
    /// Fails unless the block has between 1 and 1024 threads, and at most 64 in z.
    pub fn new(x: u32, y: u32, z: u32) -> Result<Self, Error> {
        if z > MAX_DEPTH {
            return Err(Error::input(format!("a block is at most {MAX_DEPTH} deep in z, not {z}")));
        }
        let threads = u64::from(x).saturating_mul(y.into()).saturating_mul(z.into());
        if threads == 0 || threads > u64::from(MOST_THREADS) {
            return Err(Error::input(format!("a block has 1 to {MOST_THREADS} threads, not {threads}")));
        }
        Ok(Self([x, y, z]))
    }

    /// Returns the number of threads.
    pub fn threads(self) -> u32 {
        self.0.iter().product()
    }

    /// Returns the sizes in x, y and z.
    pub fn dimensions(self) -> [u32; 3] {
        self.0
    }
}

impl FromStr for BlockSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let sizes: Result<Vec<u32>, _> = text.split([',', 'x']).map(|size| size.trim().parse()).collect();
        match sizes.as_deref() {
            Ok(&[x]) => Self::new(x, 1, 1),
            Ok(&[x, y]) => Self::new(x, y, 1),
            Ok(&[x, y, z]) => Self::new(x, y, z),
            _ => Err(Error::input(format!("`{text}` is not a block size; write X, X,Y or X,Y,Z"))),
        }
    }
}

impl fmt::Display for BlockSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [x, 1, 1] => write!(f, "{x}"),
            [x, y, z] => write!(f, "{x},{y},{z}"),
        }
    }
}

/// What a kernel's IR says about its launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaunchBounds {
    /// The exact shape of the block, from `.reqntid` or `reqd_work_group_size`.
    pub required: Option<BlockSize>,
    /// Whether the driver enforces `required`. OpenCL's requirement does not reach PTX.
    pub is_in_assembly: bool,
    /// The largest block, from `.maxntid` or AMDGPU's flat size. It bounds the number of threads, not each dimension.
    pub maximum: Option<BlockSize>,
    /// The most registers per thread, from `.maxnreg`.
    pub registers: Option<u32>,
    /// The fewest blocks per SM, from `.minnctapersm`.
    pub fewest_blocks: Option<u32>,
    /// The fewest threads in a block, from AMDGPU's flat size.
    pub fewest_threads: Option<u32>,
    /// The most waves per SIMD, from `amdgpu-waves-per-eu`.
    pub most_waves: Option<u32>,
    /// The fewest waves per SIMD, from the same attribute.
    pub fewest_waves: Option<u32>,
    /// The most VGPRs, from `amdgpu-num-vgpr`.
    pub most_vgprs: Option<u32>,
    /// Whether every block of the grid is a whole one, from `uniform-work-group-size`.
    pub is_uniform: bool,
    /// The largest grid, from `amdgpu-max-num-workgroups`.
    pub most_groups: Option<[u32; 3]>,
}

/// A change to the attributes that limit an AMD kernel's registers. What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NewLimits {
    /// The upper end of `amdgpu-flat-work-group-size`.
    pub threads: Option<u32>,
    /// The lower end of `amdgpu-waves-per-eu`.
    pub waves: Option<u32>,
    pub removes_num_vgpr: bool,
}

/// Why a kernel's bounds forbid a block. It prints as the rest of a sentence about the kernel.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum ForbiddenBlock {
    #[error("requires a block of {required} ({spelling}), not {asked}")]
    NotRequired { required: BlockSize, spelling: &'static str, asked: BlockSize },
    #[error("allows at most {most} threads ({spelling}), not {threads}")]
    TooLarge { most: u32, spelling: &'static str, threads: u32 },
    #[error("needs at least {fewest} threads (amdgpu-flat-work-group-size), not {threads}")]
    TooSmall { fewest: u32, threads: u32 },
}

impl LaunchBounds {
    /// Returns the required block, or else the largest.
    pub fn block(self) -> Option<BlockSize> {
        self.required.or(self.maximum)
    }

    /// Returns the bound that the PTX states.
    pub fn printed_block(self) -> Option<BlockSize> {
        if self.is_in_assembly { self.block() } else { self.maximum }
    }

    /// Returns the block to compile for, given the one that the user asked for.
    ///
    /// If the bounds forbid that block, the error is the rest of a sentence whose subject is the kernel.
    pub fn reconcile(self, asked: Option<BlockSize>) -> Result<Option<BlockSize>, ForbiddenBlock> {
        let Some(asked) = asked else { return Ok(self.block()) };

        if let Some(required) = self.required {
            // `--block 128` beside `reqntid 64,2` only states the thread count again.
            if asked == required || asked.0 == [required.threads(), 1, 1] {
                return Ok(Some(required));
            }
            let spelling = if self.is_in_assembly { "reqntid" } else { "reqd_work_group_size" };
            return Err(ForbiddenBlock::NotRequired { required, spelling, asked });
        }

        let threads = asked.threads();
        if let Some(maximum) = self.maximum
            && threads > maximum.threads()
        {
            // Only AMDGPU's attribute has a lower bound as well.
            let spelling = if self.fewest_threads.is_some() { "amdgpu-flat-work-group-size" } else { "maxntid" };
            return Err(ForbiddenBlock::TooLarge { most: maximum.threads(), spelling, threads });
        }
        if let Some(fewest) = self.fewest_threads
            && threads < fewest
        {
            return Err(ForbiddenBlock::TooSmall { fewest, threads });
        }
        Ok(Some(asked))
    }

    /// Whether `%tid.x` alone tells the threads of a block apart.
    pub fn is_one_dimensional(self) -> bool {
        self.is_in_assembly && self.required.is_some_and(|block| block.0[1..] == [1, 1])
    }
}
