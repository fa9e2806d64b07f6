//! Why a function needs its registers: which values are live where, and which source lines they come from.

mod advice;
mod causes;
mod compare;
mod explanation;
mod listing;
mod machine;
mod machine_changes;
mod own_line;
mod peak;

pub(crate) use causes::{Causes, Role};
pub(crate) use compare::{LineChange, line_changes};
pub(crate) use explanation::Explanation;
pub(crate) use listing::{Labels, ListedInstr, Listing, Origin, Value};
pub(crate) use machine::{MachineLoop, MachineStep, MachineView, Made, Registers, SpillSite, SpillsKnown};
pub(crate) use machine_changes::{PeakChange, ValueChange};
pub(crate) use own_line::{own_frame, own_index};
pub(crate) use peak::{Group, Held, InLoop};
