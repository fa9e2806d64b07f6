//! The plan lists every run of an experiment, with all that is known of it before it runs. It is stored as `plan.json`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::job;
use super::job::recipe::Element;
use crate::toolchain::interrupt;

const PLAN_FILE: &str = "plan.json";

/// What runs the jobs. clap prints the comments below as the help of `--runner`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RunnerKind {
    /// ptxas's figures and occupancy; nothing is run
    Static,
    /// The simulator under $GPGPUSIM_ROOT
    GpgpuSim,
    /// A GPU, through the driver
    Cuda,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Variant {
    /// The kernel as its compiler leaves it. The other variants are compared with this one.
    #[default]
    Untouched,
    /// The kernel with values demoted to shared memory.
    Shared,
    /// The same demotion, with its slots in local memory.
    Local,
    /// The kernel under a register cap alone, so that ptxas spills to local memory.
    Cap,
    /// The kernel under the cap and the pragma that lets ptxas spill to shared memory.
    Pragma,
    /// The build that `compile` picks by default, among the demotions, the cap and the pragma.
    Best,
    /// One that the manifest defines. Its run has its name.
    Own,
}

/// Whether the buffers are in L2 when the first kernel starts, as far as they fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum L2 {
    Warm,
    Cold,
}

impl L2 {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warm => "warm",
            Self::Cold => "cold",
        }
    }
}

impl Variant {
    /// These are the variants that regroom builds itself.
    pub const ALL: [Self; 6] = [Self::Untouched, Self::Shared, Self::Local, Self::Cap, Self::Pragma, Self::Best];

    pub fn name(self) -> &'static str {
        match self {
            Self::Untouched => "untouched",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Cap => "cap",
            Self::Pragma => "pragma",
            Self::Best => "best",
            Self::Own => "own",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub schema: u32,
    pub runner: RunnerKind,
    /// The tools' versions, the GPU, and the source of the register counts.
    pub settings: BTreeMap<String, String>,
    /// The manifest's text.
    pub manifest: String,
    pub runs: Vec<Run>,
}

impl Plan {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        job::read(&folder.join(PLAN_FILE))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let _uninterrupted = interrupt::hold();
        job::write(&folder.join(PLAN_FILE), &serde_json::to_vec_pretty(self)?)
    }
}

/// A run is one variant of one kernel, at one goal and block size, on one config.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub kernel: String,
    pub variant: Variant,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_name: Option<String>,
    /// The goal's name, which is empty for the untouched kernel.
    pub goal: String,
    pub block: String,
    /// The name of the simulator's config, which is empty for the other runners.
    pub config: String,
    /// A variant that could not be built has no figures.
    pub figures: Option<Figures>,
    /// The name of the job's folder under `jobs/`, if there is something to run.
    pub job: Option<String>,
    /// The reason why the variant cannot be built or run.
    pub refusal: Option<String>,
    /// The refusal is a failure of a compiler, of ptxas or of the user's command.
    #[serde(default)]
    pub build_failed: bool,
    pub notes: Vec<String>,
    /// The kernel's symbol, and the dynamic shared memory that the manifest gives it.
    #[serde(default)]
    pub entry: String,
    #[serde(default)]
    pub dynamic_shared: u32,
    /// Only a candidate for tuning has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exactly: Option<Exactly>,
    /// Only a run that is timed has this, and none of the first release.
    #[serde(default)]
    pub l2: Option<L2>,
    /// The share of ptxas's spills that may run too often or too seldom in the simulator. A job without it runs none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unsure_spills: Option<f64>,
    /// The reason why equal outputs would prove nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) doubt: Option<String>,
    pub(super) outputs: Vec<OutputBuffer>,
    pub(super) tolerance: Option<Tolerance>,
}

/// The keys of `regroom.toml` that repeat one build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Exactly {
    pub max_regs: u32,
    pub build: String,
}

impl Run {
    pub fn variant_name(&self) -> &str {
        self.own_name.as_deref().unwrap_or(self.variant.name())
    }

    /// Tells whether this is the untouched kernel that `other` is to be compared with.
    pub(super) fn is_reference_for(&self, other: &Self) -> bool {
        self.variant == Variant::Untouched
            && self.kernel == other.kernel
            && self.block == other.block
            && self.config == other.config
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub registers: u32,
    pub static_shared: u64,
    /// Spills are not known without ptxas.
    pub spill_bytes: Option<u32>,
    /// A thread's local memory: its spills, its own arrays, and the slots of the `local` variant.
    #[serde(default)]
    pub local_bytes: Option<u32>,
    pub blocks_per_sm: u32,
    pub warps_per_sm: u32,
}

/// A buffer that is compared after the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct OutputBuffer {
    pub name: String,
    /// The buffer's place among those of the job.
    pub index: usize,
    pub element: Element,
}

/// A float passes if it is within `absolute + relative * |reference|` of the reference.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}
