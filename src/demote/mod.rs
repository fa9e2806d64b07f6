//! Moves values out of registers, into a slab of shared memory.
//!
//! | Stage | Decides |
//! |---|---|
//! | [`uniform`] | Which values cost ptxas no register anyway |
//! | [`folding`] | What must stay as it is, so that ptxas rounds as before |
//! | [`reorder`] | In which order each crowded block does its arithmetic |
//! | [`recipes`], [`rematerialize`] | Which cheap values are computed again at their uses instead of being kept |
//! | [`belady`] | Where the other values are evicted from their registers, and where they are reloaded |
//! | [`spills`] | Where each reloaded value is stored |
//! | [`packs`] | Which values share their accesses |
//! | [`slots`] | Which rows of the slab they get |
//! | [`hoist`] | How long before its use each reload is issued |
//! | [`checker`] | Whether the result is right, from the written instructions alone |
//!
//! [`plan`] runs the stages in this order and returns edits, and [`apply`] has them written and checked. With
//! `REGROOM_LOG=regroom::demote=debug`, each stage logs what it has decided.
//!
//! A value keeps its register's name throughout. PTX is not in SSA form and ptxas splits a name into live ranges
//! itself, so a rewrite only inserts instructions and drops dead ones, and a value that finds no row needs no undoing.

mod apply;
mod belady;
pub(crate) mod checker;
mod cost;
mod dependence;
mod folding;
mod hoist;
mod job;
mod next_use;
mod packs;
mod plan;
mod recipes;
mod rematerialize;
mod reorder;
mod slots;
mod spills;
mod steps;
#[cfg(test)]
mod tests;
mod twins;
mod uniform;

pub(crate) use apply::{Demoted, demote};
pub(crate) use cost::{Addressing, WORTHWHILE_GAIN};
pub(crate) use folding::{Crossing, folded_results};
pub(crate) use job::{Job, Moved, PTXAS_OVERHEAD, Policy, Summary};
pub(crate) use plan::{estimate_from_peak, estimate_registers, planners_peak, summary_of_plan};
pub(crate) use steps::demotable;
