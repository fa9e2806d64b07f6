//! One model of a function, whatever language it was written in.
//!
//! A decoder reads each instruction once and records what it does: the registers that it writes and reads, its kind of
//! operation, its memory accesses and its cost. Everything above this folder asks the model, and never looks at how an
//! opcode is spelled. An instruction that the decoder does not know is taken to have side effects.
//!
//! The way back is a list of [`Edits`], which a [`Language`] applies to its own text. The languages are [`mir`] and [`ptx`].

mod address_role;
mod assembly;
mod cfg;
mod declarations;
mod edits;
mod facts;
mod function;
mod groups;
mod instr;
pub(crate) mod memory;
pub(crate) mod mir;
mod parts;
pub(crate) mod ptx;
pub(crate) mod rounding;
pub(crate) mod sharing;
pub(crate) mod undefined;
mod window;

pub(crate) use cfg::{Cfg, reverse_postorder};
pub(crate) use edits::{Edit, Edits, Language, Transfer, Width};
pub use facts::{Access, Kind, Space};
pub(crate) use facts::{Facts, Renaming};
pub(crate) use function::{Block, Code, Printed, SoleDefinitions};
pub(crate) use groups::groups;
pub(crate) use instr::{IndexRole, Instr, Op, Parameter, Special, Work};
pub(crate) use memory::{Extent, Term};
pub(crate) use sharing::{Effect, Hiding, Sameness};
pub(crate) use window::Window;

pub(crate) use crate::mir::{BlockId, InstrId, VReg};
pub(crate) use address_role::AddressRole;
