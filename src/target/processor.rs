//! A GPU of either maker, as `--mcpu` names it.

use std::fmt;
use std::str::FromStr;

use super::Target;
use super::amdgpu::{AmdGpu, TargetId};
use super::nvptx::gpu::Gpu;
use super::nvptx::occupancy::Multiprocessor;
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Processor {
    Nvidia(Gpu),
    Amd(AmdGpu),
}

impl Processor {
    /// Returns the GPU whose limits hold for code that is built for `name`, which may be one of AMD's target IDs.
    pub fn of_code(name: &str) -> Option<Self> {
        name.parse().ok().or_else(|| name.parse::<TargetId>().ok()?.gpu().map(Self::Amd))
    }

    pub fn target(self) -> Target {
        match self {
            Self::Nvidia(_) => Target::Nvptx,
            Self::Amd(_) => Target::Amdgpu,
        }
    }

    /// Returns a number that is higher for a newer GPU of the same maker.
    pub fn generation(self) -> u32 {
        match self {
            Self::Nvidia(gpu) => gpu.capability(),
            Self::Amd(gpu) => gpu.number(),
        }
    }

    /// Returns two limits on a block's shared memory: on the static part, and, if it is known, on static plus dynamic.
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
        let name = text.trim();
        if name.to_ascii_lowercase().starts_with("gfx") {
            return name.parse().map(Self::Amd);
        }
        match name.parse() {
            Ok(gpu) => Ok(Self::Nvidia(gpu)),
            Err(_) => Err(Error::input(format!("`{text}` is not a GPU; write it like sm_80, sm_90a or gfx90a"))),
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
