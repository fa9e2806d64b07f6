//! Reads the kernels in llc's assembly and remarks.

use std::collections::BTreeMap;

use crate::gcn::Assembly;
use crate::lds::{self, Frame, Kernel, Obstacle};
use crate::symbols::FunctionInfo;
use crate::target::amdgpu::{self, Allocation, AmdGpu, Usage};

/// What one run of llc has made of the module.
pub(super) struct Build<'a> {
    pub assembly: Assembly<'a>,
    allocations: BTreeMap<String, Allocation>,
    frames: BTreeMap<String, Frame>,
}

impl<'a> Build<'a> {
    pub fn read(text: &'a str, remarks: &str) -> Self {
        Self { assembly: Assembly::parse(text), allocations: amdgpu::allocations(text), frames: lds::frames(remarks) }
    }

    pub fn kernel(&self, name: &str, gpu: AmdGpu) -> Result<Kernel<'_>, Obstacle> {
        let (Some(function), Some(frame)) = (self.assembly.function(name), self.frames.get(name)) else {
            return Err(Obstacle::new("llc does not tell how its frame is laid out"));
        };
        Kernel::read(&self.assembly, function, frame, self.allocation(name), gpu)
    }

    pub fn allocation(&self, name: &str) -> Allocation {
        self.allocations.get(name).copied().unwrap_or_default()
    }

    pub fn usage(&self, kernel: &FunctionInfo, gpu: AmdGpu) -> Result<Usage, Obstacle> {
        let usage = Usage::of(gpu, kernel.bounds, self.allocation(&kernel.name));
        usage.ok_or_else(|| Obstacle::new("its registers are not known until it is linked"))
    }
}
