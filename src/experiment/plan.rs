//! `plan.json`: every run of an experiment, with all that is known of it before it runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::job::Element;
use super::manifest::Tolerance;

pub(super) const PLAN_FILE: &str = "plan.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RunnerKind {
    Static,
    GpgpuSim,
    Cuda,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Variant {
    Untouched,
    /// regroom's demotion.
    Shared,
    /// The same plan with its slots in local memory.
    Local,
    Cap,
    Pragma,
    /// What `compile` picks by default, among our plans, the cap and the pragma.
    Best,
}

impl Variant {
    pub const ALL: [Self; 6] = [Self::Untouched, Self::Shared, Self::Local, Self::Cap, Self::Pragma, Self::Best];

    pub fn name(self) -> &'static str {
        ["untouched", "shared", "local", "cap", "pragma", "best"][self as usize]
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub schema: u32,
    pub runner: RunnerKind,
    /// Versions, and where the figures come from.
    pub settings: BTreeMap<String, String>,
    pub manifest: String,
    pub runs: Vec<Run>,
}

impl Plan {
    pub fn write(&self, folder: &std::path::Path) -> anyhow::Result<()> {
        let _whole = crate::toolchain::interrupt::hold();
        super::job::write(&folder.join(PLAN_FILE), &serde_json::to_vec_pretty(self)?)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub kernel: String,
    pub variant: Variant,
    /// Empty for the untouched kernel.
    pub goal: String,
    pub block: String,
    /// The simulator's; empty for the other runners.
    pub config: String,
    /// `None` if it could not be built.
    pub figures: Option<Figures>,
    /// The folder under `jobs/`; `None` if there is nothing to run.
    pub job: Option<String>,
    /// Why it cannot be built or run.
    pub refusal: Option<String>,
    /// Whether that is because llc or ptxas failed.
    #[serde(default)]
    pub build_failed: bool,
    pub notes: Vec<String>,
    pub(super) outputs: Vec<Output>,
    pub(super) tolerance: Option<Tolerance>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub registers: u32,
    pub static_shared: u64,
    /// `None` without ptxas.
    pub spill_bytes: Option<u32>,
    pub blocks_per_sm: u32,
    pub warps_per_sm: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Output {
    pub name: String,
    pub index: usize,
    pub element: Element,
}
