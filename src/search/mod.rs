//! Decides how a kernel reaches its goal: which candidates are built, in which order, and which of them wins.
//!
//! This is policy alone. The caller describes a [`Kernel`] and hands over a [`Builder`], which builds and measures
//! candidates. So the search runs no tool, and does not know in which language the kernel is written.
//!
//! | File | Decides |
//! |---|---|
//! | [`arrays`] | Which of a thread's arrays move to shared memory, before anything else is tried |
//! | [`goal`] | Which register cap a goal asks for, or why the kernel is left alone |
//! | [`launch`] | What a build may use, so that it takes every launch that the original took |
//! | [`limits`] | How many blocks that cap allows, and how much shared memory they leave for a slab |
//! | [`descent`] | Which steps down in occupancy are tried for a kernel that spills heavily |
//! | [`order`] | Which candidates to build next, and when to stop |
//! | [`ranking`] | What each build costs, and which one wins |
//! | [`rounds`] | How the candidates for one cap are built, a batch at a time |
//! | [`shortfall`] | What the user is told when none wins |
//! | [`remarks`] | What the user is told about the result |
//! | [`gain`] | How much faster the cost model expects the winner to be |
//! | [`driver`] | How many builds are spent, and whether `--auto` goes on to the next occupancy step |

mod arrays;
mod builder;
mod candidate;
mod descent;
mod driver;
mod gain;
mod goal;
mod kernel;
mod launch;
mod limits;
mod model;
mod order;
mod ranking;
mod remarks;
mod rounds;
mod shortfall;
#[cfg(test)]
mod tests;

pub(crate) use builder::{Answer, Build, Builder, Trial};
pub(crate) use candidate::{Candidate, Change};
pub(crate) use descent::spills_heavily;
pub(crate) use driver::{Conclusion, MOST_BUILDS, run};
pub(crate) use goal::{Goal, Strategy, TunedFor};
pub(crate) use kernel::{HostRoom, Kernel, Measurement};
pub(crate) use launch::{DynamicUse, KnownLaunch, Launcher};
pub(crate) use limits::Limits;
pub(crate) use model::Conditions;
pub(crate) use ranking::cost;
