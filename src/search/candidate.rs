//! A candidate is one way of bringing a kernel under a register cap.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::demote::Policy;

/// Every candidate carries the cap, under which ptxas spills to local memory whatever does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Candidate {
    /// What the planner is asked for. Without a plan, regroom moves no value itself.
    pub plan: Option<Policy>,
    /// Whether NVIDIA's pragma lets ptxas spill to shared memory.
    pub pragma: bool,
}

impl Candidate {
    pub const CAP: Self = Self { plan: None, pragma: false };
    pub const PRAGMA: Self = Self { plan: None, pragma: true };

    /// Returns a plan that keeps at most `units` live, and spends up to `recompute` instructions to rematerialise a value.
    pub(super) fn plan(units: u32, recompute: u32) -> Self {
        Self { plan: Some(Policy::new(units, recompute)), pragma: false }
    }

    pub(super) fn with_pragma(self) -> Self {
        Self { pragma: true, ..self }
    }

    pub(super) fn with_packs(self) -> Self {
        Self { plan: self.plan.map(|plan| Policy { packs: true, ..plan }), ..self }
    }

    pub(super) fn with_trace(self) -> Self {
        Self { plan: self.plan.map(|plan| Policy { follows_trace: true, ..plan }), ..self }
    }

    /// Returns how often ptxas runs for it. Tracing its spills takes a run of its own.
    pub fn builds(self) -> usize {
        if self.plan.is_some_and(|plan| plan.follows_trace) { 2 } else { 1 }
    }
}

/// Writes the name by which reports and the log call the candidate.
impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(plan) = self.plan else {
            return f.write_str(if self.pragma { "pragma" } else { "cap" });
        };
        write!(f, "demote to {}", plan.units)?;
        if plan.recompute > 0 {
            f.write_str(" + recompute")?;
        }
        if plan.packs {
            f.write_str(" + pack")?;
        }
        if plan.follows_trace {
            f.write_str(" + trace")?;
        }
        if self.pragma {
            f.write_str(" + pragma")?;
        }
        Ok(())
    }
}

/// Reads a name as [`fmt::Display`] writes it.
impl FromStr for Candidate {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected a build as `compile` names it, such as \"cap\" or \"demote to 43 + recompute\"";

        let mut parts = name.split('+').map(str::trim);
        let mut candidate = match parts.next().unwrap_or_default() {
            "cap" => Self::CAP,
            "pragma" => Self::PRAGMA,
            plan => {
                let units = plan.strip_prefix("demote to ").and_then(|units| units.trim().parse::<u16>().ok());
                Self::plan(units.ok_or(EXPECTED)?.into(), Policy::FREE)
            }
        };
        for part in parts {
            match (part, &mut candidate.plan) {
                ("recompute", Some(plan)) => plan.recompute = Policy::CHEAP,
                ("pack", Some(plan)) => plan.packs = true,
                ("trace", Some(plan)) => plan.follows_trace = true,
                ("pragma", Some(_)) => candidate.pragma = true,
                _ => return Err(EXPECTED),
            }
        }
        Ok(candidate)
    }
}
