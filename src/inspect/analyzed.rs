//! What `regroom analyze` finds of all its inputs together.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::figures::{FunctionFigures, MadeFrom};
use super::sources::Sources;
use crate::Error;
use crate::diagnostic::Diagnostic;
use crate::front::PassedOver;
use crate::profile::ProfiledKernel;
use crate::target::nvptx::gpu::Gpu;
use crate::target::{BlockSize, Processor, Target};

/// A kernel with less of a profile's time is not worth a change.
const LEAST_HOT_SHARE: f64 = 0.01;
const MOST_HOT: usize = 10;

pub(crate) struct Analyzed {
    pub input: String,
    pub target: Target,
    /// It is `None` if no GPU is named, or if the functions are for several.
    pub gpu: Option<String>,
    /// The pass that llc stopped after. PTX has none.
    pub stop: Option<String>,
    /// No later pass can change the counts.
    pub is_final: bool,
    /// ptxas's figures are those of a build for debugging.
    pub is_debug_build: bool,
    /// Machine code was to be explained, and there is no nvdisasm, or for AMD no llvm-objdump.
    pub lacks_disassembler: bool,
    /// The user chose the functions.
    pub is_selection: bool,
    /// The functions are in the order of the module.
    pub functions: Vec<FunctionFigures>,
    /// The symbols of the kernels that `--function` leaves out.
    pub unselected: BTreeSet<String>,
    /// It is `None` without a profile.
    pub coverage: Option<Coverage>,
    /// The binaries among the inputs have PTX for these GPUs.
    pub ptx_targets: Vec<Gpu>,
    /// The inputs that have machine code, each with the GPUs that it has PTX for and none of that code runs on.
    pub ptx_only: Vec<(String, Vec<Gpu>)>,
    /// It is `None` unless a folder is among the inputs.
    pub passed_over: Option<PassedOver>,
    /// The device functions of the objects that are yet to be linked, whether or not they are selected.
    pub(super) unlinked: Vec<Unlinked>,
    pub sources: Sources,
    pub savings: Vec<Saving>,
    pub warnings: Vec<Diagnostic>,
}

impl Analyzed {
    pub(crate) fn of_machine_code(input: &str, functions: Vec<FunctionFigures>) -> Self {
        let gpu = functions.first().and_then(|function| function.module.gpu.clone());
        let is_for_one_gpu = functions.iter().all(|function| function.module.gpu == gpu);
        Self {
            input: input.to_owned(),
            target: Target::Nvptx,
            gpu: if is_for_one_gpu { gpu } else { None },
            stop: None,
            is_final: true,
            is_debug_build: false,
            lacks_disassembler: false,
            is_selection: false,
            functions,
            unselected: BTreeSet::new(),
            coverage: None,
            ptx_targets: Vec::new(),
            ptx_only: Vec::new(),
            passed_over: None,
            unlinked: Vec::new(),
            sources: Sources::default(),
            savings: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Makes one result of those for several inputs.
    pub fn merged(parts: Vec<Self>) -> Result<Self, Error> {
        if let Some([one, other]) = parts.array_windows().find(|[one, other]| one.target != other.target) {
            return Err(Error::input(format!(
                "{} and {} are for the GPUs of different makers, which are analysed apart",
                one.input, other.input
            )));
        }
        if parts.len() > 1
            && let Some(part) = parts.iter().find(|part| part.target == Target::Amdgpu && part.stop.is_some())
        {
            return Err(Error::input(format!(
                "{} is for AMDGPU, whose modules of IR are analysed one at a time",
                part.input
            )));
        }
        let whole = parts.into_iter().reduce(|mut whole, part| {
            whole.append(part);
            whole
        });
        whole.ok_or_else(|| Error::input("there is nothing to analyse"))
    }

    /// Adds the result for another input with the same target.
    fn append(&mut self, other: Self) {
        self.input = format!("{}, {}", self.input, other.input);
        if self.gpu != other.gpu {
            self.gpu = None;
        }
        self.stop = self.stop.take().or(other.stop);
        self.is_final &= other.is_final;
        self.is_debug_build |= other.is_debug_build;
        self.functions.extend(other.functions);
        self.unselected.extend(other.unselected);
        self.ptx_targets.extend(other.ptx_targets);
        self.ptx_only.extend(other.ptx_only);
        if let Some(more) = other.passed_over {
            self.passed_over.get_or_insert_default().add(more);
        }
        self.unlinked.extend(other.unlinked);
        self.sources.extend(other.sources);
        self.savings.extend(other.savings);
        self.warnings.extend(other.warnings);
    }

    /// Records what all the functions can be built again from.
    pub fn set_source(&mut self, source: MadeFrom) {
        let source = Arc::new(source);
        for function in &mut self.functions {
            function.source = Some(Arc::clone(&source));
        }
    }

    pub fn gpu_of<'a>(&'a self, function: &'a FunctionFigures) -> Option<&'a str> {
        function.module.gpu.as_deref().or(self.gpu.as_deref())
    }

    pub fn processor_of(&self, function: &FunctionFigures) -> Option<Processor> {
        Processor::of_code(self.gpu_of(function)?)
    }

    pub fn has_several_gpus(&self) -> bool {
        self.functions.windows(2).any(|pair| pair[0].module.gpu != pair[1].module.gpu)
    }

    /// Returns whether the functions come from more than one file, or member of a file.
    pub fn has_several_inputs(&self) -> bool {
        self.functions.windows(2).any(|pair| pair[0].module.input != pair[1].module.input)
    }

    /// Returns indices into `functions`. The kernels come first, and among them those that cannot run, then the
    /// hottest, and then the worst.
    pub fn ranking(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.functions.len()).collect();
        let badness = |function: &FunctionFigures| {
            // Only the worst of a binary get their virtual figures, which must not then change who the worst are.
            let peak = if function.is_from_binary() { None } else { function.depth_units() };
            // The bits of floats that are not negative are in the order of their values.
            let time = function.heat().map(|heat| heat.share.to_bits());
            let urgency = (function.is_kernel(), !function.faults().is_empty(), time);
            (urgency, function.spill_bytes().unwrap_or(0), function.physical_registers(), peak)
        };
        order.sort_by_cached_key(|&index| Reverse(badness(&self.functions[index])));
        order
    }

    /// Returns the indices of the kernels that hold enough of a profile's time to get advice, the hottest first.
    pub fn hot(&self) -> Vec<usize> {
        if self.coverage.is_none() {
            return Vec::new();
        }
        let mut hot = Vec::new();
        let ran = self.ranking().into_iter().filter_map(|index| Some((index, self.functions[index].heat()?)));
        for (index, heat) in ran.take(MOST_HOT) {
            if heat.share >= LEAST_HOT_SHARE || hot.is_empty() || self.is_selection {
                hot.push(index);
            }
        }
        hot
    }

    /// Returns the symbols of all kernels of the inputs, selected or not.
    pub fn kernel_symbols(&self) -> impl Iterator<Item = &str> + Clone {
        let selected = self.functions.iter().filter(|function| function.is_kernel()).map(|kernel| &kernel.name);
        selected.chain(&self.unselected).map(String::as_str)
    }

    pub fn ranked(&self) -> impl Iterator<Item = &FunctionFigures> {
        self.ranking().into_iter().map(|index| &self.functions[index])
    }
}

/// A device function that the linker may add to a kernel of another object.
pub(super) struct Unlinked {
    pub gpu: Option<String>,
    pub name: String,
    /// Of itself and its callees in its own object, the one with the most registers, and those registers.
    pub hungriest: (String, u32),
    pub outside_callees: Vec<String>,
}

/// What a profile says of the run as a whole, and the time that no analysed kernel accounts for.
pub(crate) struct Coverage {
    pub total_us: f64,
    /// These two are `None` unless the profile tells them, and all its devices agree.
    pub gpu: Option<Gpu>,
    pub multiprocessors: Option<u32>,
    /// The kernels that the inputs do not have, the hottest first.
    pub missing: Vec<Unmatched>,
    pub ambiguous: Vec<Unmatched>,
}

impl Coverage {
    pub fn share_of(&self, microseconds: f64) -> f64 {
        if microseconds > 0.0 { microseconds / self.total_us } else { 0.0 }
    }
}

/// A kernel of a profile whose time goes to no function.
pub(crate) struct Unmatched {
    pub name: String,
    pub launches: u64,
    pub total_us: f64,
    /// The kernels that it may be. There is one if the inputs have copies of that kernel which differ.
    pub symbols: Vec<String>,
}

impl Unmatched {
    pub(super) fn new(kernel: &ProfiledKernel, symbols: Vec<String>) -> Self {
        Self { name: kernel.name.clone(), launches: kernel.launches, total_us: kernel.total_us, symbols }
    }
}

/// What `--specialize` saved in one kernel. Each pair has the figure before and the figure after.
#[derive(Clone, Debug)]
pub(crate) struct Saving {
    pub kernel: String,
    /// This is `None` if only a bound on the block is known.
    pub block: Option<BlockSize>,
    pub peak: [u32; 2],
    pub virtual_registers: [u32; 2],
    pub physical_registers: Option<[u32; 2]>,
}
