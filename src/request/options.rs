//! The options are the user's settings that all commands share.

use std::path::PathBuf;
use std::time::Duration;

use super::budget::Budget;
use super::input::Input;
use super::settings::Settings;
use crate::Error;
use crate::target::amdgpu::TargetId;
use crate::target::nvptx::gpu::Gpu;
use crate::target::{BlockSize, Processor};
use crate::toolchain::{Nvdisasm, Ptxas};

/// These flags of ptxas shape the code and do nothing else. A binary is not trusted with any other.
const SHAPING_FLAGS: [&str; 15] = [
    "--regAllocOptLevel",
    "-maxrregcount",
    "--maxrregcount",
    "-maxntid",
    "--maxntid",
    "-minnctapersm",
    "--minnctapersm",
    "-O",
    "--opt-level",
    "-fmad",
    "--fmad",
    "-regUsageLevel",
    "--register-usage-level",
    "-dlcm",
    "--def-load-cache",
];
const SHAPING_SWITCHES: [&str; 10] =
    ["-c", "--compile-only", "-O0", "-O1", "-O2", "-O3", "-g", "--device-debug", "-lineinfo", "--generate-line-info"];

/// The tools, the GPU, the launch and the changes to the IR that the user has asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub llc: Option<PathBuf>,
    pub ptxas: Option<PathBuf>,
    pub ptxas_flags: Vec<String>,
    pub gpu: Option<Processor>,
    /// `--mcpu` has named modes or a generic target, by which only machine code can be picked.
    pub target_id: Option<TargetId>,
    pub llc_flags: Vec<String>,
    /// llc gets `llc_flags` and nothing else, as it must when regroom stands in for it.
    pub exact_flags: bool,
    pub function: Option<String>,
    /// The symbols of the only kernels that will be assembled. If there are none here, all will be.
    pub entries: Vec<String>,
    pub block: Option<BlockSize>,
    pub usual_block: Option<BlockSize>,
    pub dynamic_shared: Option<u32>,
    /// The host raises each kernel's limit on dynamic shared memory before every launch.
    pub opts_in: bool,
    pub budgets: Vec<Budget>,
    pub stop_after: Option<String>,
    pub timeout: Option<Duration>,
    pub libraries: Vec<Input>,
    /// Symbols that other modules can see may be renamed too.
    pub fix: bool,
    pub specialize: bool,
    pub host: Option<Input>,
    /// The user vouches that a cubin was assembled from the PTX of the same name beside it.
    pub has_ptx_beside: bool,
    /// What `regroom.toml` says. It yields to all of the above.
    pub settings: Settings,
}

impl Options {
    /// Returns whether the module itself is to be changed before llc gets it.
    pub fn mends(&self) -> bool {
        self.fix || self.specialize || !self.libraries.is_empty()
    }

    /// Returns what `--mcpu` says.
    pub fn asked_gpu(&self) -> Option<String> {
        self.target_id.as_ref().map(TargetId::to_string).or(self.gpu.map(|gpu| gpu.to_string()))
    }

    /// Returns the options for PTX from a binary, which has `recorded` the flags that ptxas was given.
    pub fn after_recorded_flags(&self, recorded: &str) -> Self {
        Self { ptxas_flags: [shaping_flags(recorded), self.ptxas_flags.clone()].concat(), ..self.clone() }
    }

    pub fn find_ptxas(&self) -> Result<Option<Ptxas>, Error> {
        self.find_ptxas_for(if let Some(Processor::Nvidia(gpu)) = self.gpu { Some(gpu) } else { None })
    }

    /// Does the same where the input has named the GPU.
    pub fn find_ptxas_for(&self, gpu: Option<Gpu>) -> Result<Option<Ptxas>, Error> {
        Ptxas::find(self.ptxas.as_deref(), &self.ptxas_flags, gpu, self.timeout)
    }

    pub fn find_nvdisasm(&self) -> Result<Option<Nvdisasm>, Error> {
        let ptxas = self.find_ptxas()?;
        Nvdisasm::find(ptxas.as_ref().map(|ptxas| ptxas.path.as_path()), self.timeout)
    }

    /// Returns whether there is anything to check the module's kernels against.
    pub fn describes_launches(&self) -> bool {
        self.function.is_some()
            || self.block.is_some()
            || self.usual_block.is_some()
            || self.dynamic_shared.is_some()
            || self.host.is_some()
            || !self.settings.entries.is_empty()
    }
}

fn shaping_flags(recorded: &str) -> Vec<String> {
    let is_plain = |value: &&str| value.chars().all(|c| c.is_ascii_alphanumeric() || c == ',');
    let mut flags = Vec::new();
    let mut words = recorded.split([' ', '=']).filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        if SHAPING_SWITCHES.contains(&word) {
            flags.push(word.to_owned());
        } else if SHAPING_FLAGS.contains(&word)
            && let Some(value) = words.next().filter(is_plain)
        {
            flags.push(format!("{word}={value}"));
        }
    }
    flags
}

#[test]
fn only_the_flags_that_shape_the_code_are_taken_from_a_binary() {
    let recorded = "-v  -maxrregcount 80 -arch sm_80 -m 64 --options-file /x -O2 --fmad=false -dlcm ../x";
    assert_eq!(shaping_flags(recorded), ["-maxrregcount=80", "-O2", "--fmad=false"]);
}
