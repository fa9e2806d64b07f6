//! Finds the figures of a module or a binary, and explains them. `module.rs` has the stages for a module in order.

mod amd;
mod amd_room;
mod amd_views;
mod analyzed;
mod by_pass;
mod decision;
mod faults;
mod figures;
mod labels;
mod lifetimes;
mod listed;
mod machine_views;
mod measure;
mod module;
mod nvidia;
mod point;
mod profiled;
mod prospect;
mod ptx_lines;
mod ptxas_run;
mod room;
mod savings;
mod shipped;
mod shipped_amd;
mod sources;
mod verdict;
mod wanted;

pub(crate) use amd_room::AmdRoom;
pub(crate) use analyzed::{Analyzed, Coverage, Saving, Unmatched};
pub(crate) use faults::add_faults;
pub(crate) use figures::{
    AfterPass, ArrayTrial, Decision, Detail, FunctionFigures, Heat, KernelFigures, MadeFrom, NextStep, Physical,
    Status, Trial, TrialResult, VirtualFigures,
};
pub(crate) use labels::{add_labels, contrast};
pub(crate) use machine_views::add_machine_views;
pub(crate) use module::module;
pub(crate) use point::{
    Action, AmdRestraint, Cure, Fault, Holder, Point, Problem, Recount, Restraint, Severity, Stage, Tried,
};
pub(crate) use profiled::add_profile;
pub(crate) use prospect::Prospect;
pub(crate) use room::Room;
pub(crate) use savings::savings;
pub(crate) use shipped::{Shipment, binaries};
pub(crate) use sources::Sources;
pub(crate) use verdict::add_verdicts;
pub(crate) use wanted::Wanted;
