//! An experiment builds variants of kernels, runs them, and compares their outputs and their times.
//!
//! It has three steps. `prepare` turns a manifest into job folders and a plan. `execute` has `regroom-launch` run the
//! jobs. `collect` reads the plan and the jobs' results. The steps share nothing but the experiment's folder, so the
//! jobs can run on another machine.

mod arguments;
mod binding;
mod buffers;
mod builder;
mod check;
mod cluster;
mod collect;
mod compare;
mod execute;
mod job;
mod job_files;
mod job_folder;
mod launches;
mod manifest;
mod own_variants;
mod plan;
mod prepare;
mod results;
mod simulator_config;
mod source;
mod spills;
mod tuning;
mod variants;

pub(crate) use collect::collect;
pub(crate) use execute::{Execution, Executor, execute};
pub(crate) use plan::{Plan, Run, RunnerKind, Variant};
pub(crate) use prepare::{Purpose, prepare};
pub(crate) use results::{Mean, Results, Row, Status};
pub(crate) use tuning::{Choice, choose};
