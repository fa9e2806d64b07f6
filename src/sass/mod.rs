//! This module reads NVIDIA's machine code: cubins, and nvdisasm's listings.
//!
//! NVIDIA documents none of these formats. Tests hold each reader against cuobjdump, nvdisasm or ptxas.

mod activity;
mod attributes;
mod claims;
mod control;
mod counts;
mod cubin;
mod disassembly;
mod encoding;
mod flow;
mod frames;
mod header;
mod lines;
mod live;
mod mended_lines;
mod operands;
mod origins;
mod regions;
mod second_body;
mod steps;
#[cfg(test)]
mod tests;
mod traces;
mod trips;
mod word;
mod work;

pub(crate) use activity::Activity;
pub(crate) use counts::{Allotment, allotments, floor_offset};
pub(crate) use cubin::{Cubin, Function, Spills, Stack};
pub(crate) use disassembly::{Instruction, parse_listing};
pub(crate) use encoding::{LocalAccess, Traffic};
pub(crate) use flow::Flow;
pub(crate) use frames::{FrameCause, frame_uses};
pub(crate) use lines::LineTable;
pub(crate) use live::needs_marks;
pub(crate) use mended_lines::PtxLines;
pub(crate) use origins::{Arithmetic, arithmetic_by_line, lines_that_may_access_frame, spilled_lines};
pub(crate) use regions::LoopNest;
pub(crate) use steps::{Role, Spill, Step, steps};
pub(crate) use traces::{code_digest, variables_named};
pub(crate) use work::{Body, Executed, Work};

use crate::binary::{damaged, number, text_at};
