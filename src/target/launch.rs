//! Block sizes and the bounds that a kernel puts on them.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// In a block, on both targets.
pub(crate) const MOST_THREADS: u32 = 1024;
const MAX_DEPTH: u32 = 64;

/// The shape of a thread block. It parses from `X`, `X,Y` or `X,Y,Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSize([u32; 3]);

impl BlockSize {
    /// Fails unless the block has between 1 and 1024 threads, and at most 64 in z.
    pub fn new(x: u32, y: u32, z: u32) -> Result<Self, Error> {
        match u64::from(x).saturating_mul(y.into()).saturating_mul(z.into()) {
            _ if z > MAX_DEPTH => Err(Error::input(format!("a block is at most {MAX_DEPTH} deep in z, not {z}"))),
            threads if (1..=MOST_THREADS.into()).contains(&threads) => Ok(Self([x, y, z])),
            threads => Err(Error::input(format!("a block has 1 to {MOST_THREADS} threads, not {threads}"))),
        }
    }

    /// The number of threads.
    pub fn threads(self) -> u32 {
        self.0.iter().product()
    }

    /// The sizes in x, y and z.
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
    /// `.reqntid` or `reqd_work_group_size`: the block has exactly this shape.
    pub required: Option<BlockSize>,
    /// Whether the driver enforces `required`. OpenCL's does not reach PTX.
    pub is_in_assembly: bool,
    /// `.maxntid`, or the top of AMDGPU's flat size: it bounds the number of threads, not each dimension.
    pub maximum: Option<BlockSize>,
    /// `.maxnreg`.
    pub registers: Option<u32>,
    /// `.minnctapersm`.
    pub fewest_blocks: Option<u32>,
    /// The bottom of AMDGPU's flat size.
    pub fewest_threads: Option<u32>,
    /// The top of `amdgpu-waves-per-eu`.
    pub most_waves: Option<u32>,
    /// `uniform-work-group-size`.
    pub is_uniform: bool,
    /// `amdgpu-max-num-workgroups`.
    pub most_groups: Option<[u32; 3]>,
}

impl LaunchBounds {
    pub fn block(self) -> Option<BlockSize> {
        self.required.or(self.maximum)
    }

    /// The bound that the PTX has.
    pub fn printed_block(self) -> Option<BlockSize> {
        self.required.filter(|_| self.is_in_assembly).or(self.maximum)
    }

    /// The block to compile for, given the one that the user asked for.
    pub fn reconcile(self, asked: Option<BlockSize>) -> Result<Option<BlockSize>, String> {
        match (asked, self.required, self.maximum) {
            // `--block 128` beside `reqntid 64,2` only states the thread count again.
            (Some(asked), Some(required), _) if asked == required || asked.0 == [required.threads(), 1, 1] => {
                Ok(Some(required))
            }
            (Some(asked), Some(required), _) => {
                let spelling = if self.is_in_assembly { "reqntid" } else { "reqd_work_group_size" };
                Err(format!("requires a block of {required} ({spelling}), not {asked}"))
            }
            (Some(asked), None, Some(maximum)) if asked.threads() > maximum.threads() => {
                let spelling = if self.fewest_threads.is_some() { "amdgpu-flat-work-group-size" } else { "maxntid" };
                Err(format!("allows at most {} threads ({spelling}), not {}", maximum.threads(), asked.threads()))
            }
            (Some(asked), None, _)
                if let Some(fewest) = self.fewest_threads.filter(|&fewest| asked.threads() < fewest) =>
            {
                Err(format!("needs at least {fewest} threads (amdgpu-flat-work-group-size), not {}", asked.threads()))
            }
            _ => Ok(asked.or(self.block())),
        }
    }

    /// Whether `%tid.x` alone tells the threads of a block apart.
    pub fn is_one_dimensional(self) -> bool {
        self.is_in_assembly && self.required.is_some_and(|block| block.0[1..] == [1, 1])
    }
}
