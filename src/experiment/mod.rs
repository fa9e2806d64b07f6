//! Experiments: a manifest becomes job folders, a launcher runs them, and their results are compared.
//!
//! `prepare` and `collect` share nothing but the folder, so the jobs can run on another machine in between.

mod arguments;
mod buffers;
mod check;
mod collect;
mod compare;
mod execute;
mod job;
mod manifest;
mod plan;
mod prepare;
mod simulator_config;
mod variants;

pub(crate) use collect::{Results, Row, Status, collect};
pub(crate) use execute::{Execution, Executor, execute};
pub(crate) use plan::{Plan, RunnerKind, Variant};
pub(crate) use prepare::prepare;
