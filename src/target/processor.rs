//! A GPU of either maker.

use std::fmt;
use std::str::FromStr;

use super::Target;
use super::amdgpu::AmdGpu;
use super::nvptx::gpu::Gpu;
use super::nvptx::occupancy::Multiprocessor;
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Processor {
    Nvidia(Gpu),
    Amd(AmdGpu),
}

impl Processor {
    pub fn target(self) -> Target {
        match self {
            Self::Nvidia(_) => Target::Nvptx,
            Self::Amd(_) => Target::Amdgpu,
        }
    }

    /// Higher is newer, among one maker's.
    pub fn generation(self) -> u32 {
        match self {
            Self::Nvidia(gpu) => gpu.capability(),
            Self::Amd(gpu) => gpu.number(),
        }
    }

    /// The most shared memory of one block: static, and if it is known, static plus dynamic.
    pub fn shared_limits(self) -> (u64, Option<u64>) {
        match self {
            Self::Nvidia(gpu) => (gpu.static_shared_limit(), Multiprocessor::of(gpu).map(|sm| sm.shared_for(1))),
            Self::Amd(gpu) => (gpu.lds_limit().into(), Some(gpu.lds_limit().into())),
        }
    }
}

impl FromStr for Processor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim() {
            name if name.to_ascii_lowercase().starts_with("gfx") => name.parse().map(Self::Amd),
            name => name
                .parse()
                .map(Self::Nvidia)
                .map_err(|_| Error::input(format!("`{text}` is not a GPU; write it like sm_80, sm_90a or gfx90a"))),
        }
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nvidia(gpu) => gpu.fmt(f),
            Self::Amd(gpu) => gpu.fmt(f),
        }
    }
}
