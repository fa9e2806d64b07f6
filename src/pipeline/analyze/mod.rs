//! These are the stages of `regroom analyze`. `stages.rs` has them in order.

mod amd;
mod by_pass;
mod detail;
mod figures;
pub(super) mod lifetimes;
mod machine_views;
mod measure;
mod nvidia;
mod of_ptx;
mod origins;
mod savings;
mod sources;
mod specialization;
mod stages;
mod wanted;

pub(crate) use figures::{
    AfterPass, Analyzed, Detail, FunctionFigures, Module, Saving, Shipped, Source, Trial, TrialResult,
};
pub(super) use machine_views::add_machine_views;
pub(super) use nvidia::residency;
pub(super) use savings::savings;
pub(crate) use sources::Sources;
pub(super) use specialization::{TritonSpecialization, alike};
pub(super) use stages::module;
pub(crate) use wanted::Wanted;
