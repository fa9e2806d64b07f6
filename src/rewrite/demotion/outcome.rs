//! Tells the rest of the program what demotion did to each kernel.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::arrays::Array;
use crate::demote::{Moved, Summary};
use crate::sass::Activity;
use crate::search::{self, Candidate, Limits};
use crate::toolchain::Measured;

/// This callback gets the kernel's name, the builds that are finished for it, and the most that there will be.
pub(crate) type Progress<'a> = &'a (dyn Fn(&str, usize, usize) + Sync);

/// What ptxas made of one build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub measured: Measured,
    pub activity: Box<Activity>,
    /// The bytes of dynamic shared memory that it is launched with, if those are known. They include a dynamic slab.
    pub dynamic_shared: Option<u32>,
    /// The blocks per SM, or `None` if the block size or the dynamic shared memory is not known.
    pub blocks: Option<u32>,
    pub is_debug: bool,
    /// A digest of what ptxas has fused, for a kernel in which a plan could change that.
    pub fusions: Option<String>,
}

impl Figures {
    /// Returns whether this build rounds as the `other` does, and takes no more of anything.
    pub(super) fn is_as_good_as(&self, other: &Self) -> bool {
        let (own, others) = (self.measured.resources, other.measured.resources);
        let takes_no_more = own.registers <= others.registers
            && own.static_shared <= others.static_shared
            && own.spill_stores <= others.spill_stores;
        takes_no_more && self.fusions == other.fusions && self.measured.unrolls_as(&other.measured)
    }

    /// Returns a block's static and dynamic shared memory together.
    pub fn shared_bytes(&self) -> u64 {
        self.measured.resources.static_shared + u64::from(self.dynamic_shared.unwrap_or(0))
    }

    pub fn spills_heavily(&self) -> bool {
        search::spills_heavily(&self.measured.work.executed(&self.measured.work))
    }

    /// Returns what the build executes, as a multiple of what the `untouched` kernel does.
    pub fn cost(&self, untouched: &Self) -> f64 {
        let reference = &untouched.measured.work;
        search::cost(&self.measured.work.executed(reference), &reference.executed(reference))
    }
}

/// What ptxas answered when it was given a build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum PtxasAnswer {
    Figures(Figures),
    /// ptxas refused the build, for this reason.
    Refused(String),
}

/// What the body for larger blocks takes, in bytes. The figures of the kernel leave this out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SecondBody {
    /// The part of each thread's stack that holds its slots.
    pub stack: u32,
    /// What ptxas's own spills move in it, if ptxas was asked.
    pub spills: Option<u32>,
}

/// A candidate that was built, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tried {
    pub candidate: Candidate,
    /// What the planner did, if the candidate has a plan.
    pub summary: Option<Summary>,
    /// The bytes of the whole slab, with the arrays that have moved there.
    pub slab_bytes: u64,
    /// The bytes of each thread's stack that the slots of its second body take, if it has one.
    pub(super) second_bodys_slots: Option<u32>,
    /// It is `None` if there is no ptxas.
    pub measured: Option<PtxasAnswer>,
    /// It meets the outcome's limits, so it could be emitted in place of the winner.
    pub is_eligible: bool,
}

impl Tried {
    pub fn figures(&self) -> Option<&Figures> {
        match &self.measured {
            Some(PtxasAnswer::Figures(figures)) => Some(figures),
            _ => None,
        }
    }

    pub fn moves_arrays(&self) -> bool {
        !self.candidate.arrays().is_empty()
    }

    pub fn second_body(&self) -> Option<SecondBody> {
        let measured = self.figures().and_then(|figures| figures.measured.second_body.as_ref());
        Some(SecondBody { stack: self.second_bodys_slots?, spills: measured.map(|second| second.spills.total()) })
    }

    /// Returns ptxas's reason, if it refused the candidate.
    pub fn refusal(&self) -> Option<&str> {
        match &self.measured {
            Some(PtxasAnswer::Refused(reason)) => Some(reason),
            _ => None,
        }
    }
}

/// What was done to one kernel, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub kernel: String,
    /// The registers of the untouched kernel. They are an estimate unless `untouched` is there.
    pub registers_before: u32,
    pub untouched: Option<Figures>,
    /// The limits that the winner meets, or else the first that were tried. It is `None` if nothing was built.
    pub limits: Option<Limits>,
    pub tried: Vec<Tried>,
    /// An index into `tried`, or `None` if the kernel is left alone.
    pub winner: Option<usize>,
    pub notes: Vec<String>,
    /// What the user should hear even where notes are not shown. Each is the rest of a sentence about the kernel.
    pub warnings: Vec<String>,
    /// The kernel's arrays in local memory, each with the reason why it stays there, unless it moves.
    pub arrays: Vec<(Array, Option<String>)>,
    /// Why `--auto` would not take the winner, which reaches a higher step that the user has asked for.
    pub objection: Option<String>,
    /// Nobody has stated its block, which is only its own bound.
    pub is_block_a_bound: bool,
    /// The threads of the usual block, if the user has named one.
    pub usual_threads: Option<u32>,
    pub opts_in: bool,
    /// What the winner moved. The cache leaves it out, as it does the code.
    #[serde(skip)]
    pub moved: Vec<Moved>,
    /// The callees of which the kernel now calls a copy, each with the name of that copy.
    #[serde(skip)]
    pub copies: BTreeMap<String, String>,
}

impl Outcome {
    pub fn chosen(&self) -> Option<&Tried> {
        self.tried.get(self.winner?)
    }

    /// Returns whether the kernel that is emitted has fewer blocks per SM than the untouched one.
    pub fn gives_up_blocks(&self) -> bool {
        self.untouched.as_ref().zip(self.final_figures()).is_some_and(|(before, after)| after.blocks < before.blocks)
    }

    /// Returns the winner and then the other builds that could be emitted, the cheapest first. No two have the same code.
    pub fn alternatives(&self) -> Vec<(Candidate, &Figures)> {
        let Some(untouched) = &self.untouched else { return Vec::new() };
        let mut ranked = Vec::new();
        for (index, tried) in self.tried.iter().enumerate() {
            if let Some(figures) = tried.figures().filter(|&figures| tried.is_eligible && figures != untouched) {
                let cost = if self.winner == Some(index) { 0.0 } else { figures.cost(untouched) };
                ranked.push((cost, tried.candidate, figures));
            }
        }
        ranked.sort_by(|one, other| one.0.total_cmp(&other.0));

        let mut builds: Vec<(Candidate, &Figures)> = Vec::new();
        for (_, candidate, figures) in ranked {
            if builds.iter().all(|&(_, earlier)| earlier != figures) {
                builds.push((candidate, figures));
            }
        }
        builds
    }

    /// Returns the bytes of the dynamic shared memory that the winner's slab takes, if it lies there.
    pub fn dynamic_slab(&self) -> Option<Range<u32>> {
        self.limits?.dynamic_slab(self.chosen()?.summary?.slab_bytes)
    }

    /// Returns ptxas's figures for the kernel as it is emitted.
    pub fn final_figures(&self) -> Option<&Figures> {
        match self.chosen() {
            Some(chosen) => chosen.figures(),
            None => self.untouched.as_ref(),
        }
    }
}
