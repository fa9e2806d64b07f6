//! A candidate is one way of bringing a kernel under a register cap.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::arrays::ArraySet;
use crate::demote::Policy;

/// One thing that is done to a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    /// These arrays of each thread move to the start of the slab.
    Arrays(ArraySet),
    /// The planner moves values to the slab, as this policy asks.
    Demote(Policy),
    /// NVIDIA's pragma lets ptxas spill to shared memory.
    Pragma,
    /// The slab lies in the kernel's own arrays that are dead at its peak.
    Host,
}

impl Change {
    /// So many kinds of change there are.
    const KINDS: usize = 4;

    /// Returns its place in a candidate's list, which is the order in which changes are made and named.
    fn position(self) -> usize {
        match self {
            Self::Arrays(_) => 0,
            Self::Demote(_) => 1,
            Self::Pragma => 2,
            Self::Host => 3,
        }
    }
}

/// A list of changes, with at most one of each kind.
///
/// Every candidate also carries the cap, under which ptxas spills to local memory whatever does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Candidate([Option<Change>; Change::KINDS]);

impl Candidate {
    pub const CAP: Self = Self([None; Change::KINDS]);

    /// Returns a plan that keeps at most `units` live, and spends up to `recompute` instructions to rematerialise a value.
    pub(super) fn planned(units: u32, recompute: u32) -> Self {
        Self::CAP.with(Change::Demote(Policy::new(units, recompute)))
    }

    pub fn changes(self) -> impl Iterator<Item = Change> {
        self.0.into_iter().flatten()
    }

    /// Returns the candidate with `change`, in place of any other of its kind.
    pub fn with(mut self, change: Change) -> Self {
        self.0[change.position()] = Some(change);
        self
    }

    pub(super) fn with_arrays(self, arrays: ArraySet) -> Self {
        if arrays.is_empty() { self } else { self.with(Change::Arrays(arrays)) }
    }

    pub(super) fn with_packs(self) -> Self {
        self.plan().map_or(self, |plan| self.with(Change::Demote(Policy { packs: true, ..plan })))
    }

    pub(super) fn with_trace(self) -> Self {
        self.plan().map_or(self, |plan| self.with(Change::Demote(Policy { follows_trace: true, ..plan })))
    }

    /// Returns what the planner is asked for. Without a plan, regroom moves no value itself.
    pub fn plan(self) -> Option<Policy> {
        self.changes().find_map(|change| if let Change::Demote(policy) = change { Some(policy) } else { None })
    }

    pub fn arrays(self) -> ArraySet {
        let arrays = |change| if let Change::Arrays(arrays) = change { Some(arrays) } else { None };
        self.changes().find_map(arrays).unwrap_or_default()
    }

    pub fn has_pragma(self) -> bool {
        self.changes().any(|change| change == Change::Pragma)
    }

    pub fn is_hosted(self) -> bool {
        self.changes().any(|change| change == Change::Host)
    }

    /// Returns how often ptxas runs for it. Tracing its spills takes a run of its own.
    pub fn builds(self) -> usize {
        if self.plan().is_some_and(|plan| plan.follows_trace) { 2 } else { 1 }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Demote(plan) => {
                write!(f, "demote to {}", plan.units)?;
                for (is_used, part) in
                    [(plan.recompute > 0, "recompute"), (plan.packs, "pack"), (plan.follows_trace, "trace")]
                {
                    if is_used {
                        write!(f, " + {part}")?;
                    }
                }
                Ok(())
            }
            Self::Arrays(arrays) => write!(f, "move {arrays}"),
            Self::Pragma => f.write_str("pragma"),
            Self::Host => f.write_str("host"),
        }
    }
}

/// Writes the name by which reports and the log call the candidate.
impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.changes().map(|change| change.to_string()).collect();
        if names.is_empty() { f.write_str("cap") } else { f.write_str(&names.join(" + ")) }
    }
}

/// Reads a name as [`fmt::Display`] writes it.
impl FromStr for Candidate {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected a build as `compile` names it, such as \"cap\" or \"demote to 43 + recompute\"";

        let mut parts = name.split('+').map(str::trim).peekable();
        let mut arrays = ArraySet::NONE;
        if let Some(moved) = parts.next_if(|part| part.starts_with("move ")) {
            arrays = moved["move ".len()..].trim().parse().map_err(|()| EXPECTED)?;
        }
        let mut candidate = match parts.next().unwrap_or("cap") {
            "cap" => Self::CAP,
            "pragma" => Self::CAP.with(Change::Pragma),
            plan => {
                let units = plan.strip_prefix("demote to ").and_then(|units| units.trim().parse::<u16>().ok());
                Self::planned(units.ok_or(EXPECTED)?.into(), Policy::FREE)
            }
        };
        for part in parts {
            let plan = candidate.plan().ok_or(EXPECTED)?;
            candidate = match part {
                "recompute" => candidate.with(Change::Demote(Policy { recompute: Policy::CHEAP, ..plan })),
                "pack" => candidate.with_packs(),
                "trace" => candidate.with_trace(),
                "pragma" => candidate.with(Change::Pragma),
                "host" => candidate.with(Change::Host),
                _ => return Err(EXPECTED),
            };
        }
        Ok(candidate.with_arrays(arrays))
    }
}
