//! A candidate is one way of bringing a kernel under a register cap.

use std::fmt;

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
    pub(super) const CAP: Self = Self { plan: None, pragma: false };
    pub(super) const PRAGMA: Self = Self { plan: None, pragma: true };

    /// Returns a plan that keeps at most `units` live, and spends up to `recompute` instructions to rematerialise a value.
    pub(super) fn plan(units: u32, recompute: u32) -> Self {
        Self { plan: Some(Policy::new(units, recompute)), pragma: false }
    }

    pub(super) fn with_pragma(self) -> Self {
        Self { pragma: true, ..self }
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
        if self.pragma {
            f.write_str(" + pragma")?;
        }
        Ok(())
    }
}
