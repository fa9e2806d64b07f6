//! This module reads NVIDIA's machine code: the files that carry it, the cubins in them, and nvdisasm's listings.
//!
//! NVIDIA documents none of these formats. Tests hold each reader against cuobjdump, nvdisasm or ptxas.

mod activity;
mod attributes;
mod claims;
mod container;
mod control;
mod counts;
mod cubin;
mod disassembly;
mod encoding;
mod fatbin;
mod flow;
mod frames;
mod header;
mod image;
mod jit_files;
mod lines;
mod live;
mod mended_lines;
mod operands;
mod origins;
mod part;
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
pub(crate) use container::{Finder, MAGIC_LENGTH, is_container, is_jit_file, read_start};
pub(crate) use counts::{Allotment, allotments, floor_offset};
pub(crate) use cubin::{Cubin, Function, Spills, Stack};
pub(crate) use disassembly::{Instruction, parse_listing};
pub(crate) use encoding::{LocalAccess, Traffic};
pub(crate) use flow::Flow;
pub(crate) use frames::{FrameCause, frame_uses};
pub(crate) use image::{Image, ImageKind, read_each};
pub(crate) use lines::LineTable;
pub(crate) use live::needs_marks;
pub(crate) use mended_lines::PtxLines;
pub(crate) use origins::{Arithmetic, arithmetic_by_line, lines_that_may_access_frame, spilled_lines};
pub(crate) use regions::LoopNest;
pub(crate) use steps::{Role, Spill, Step, steps};
pub(crate) use traces::{code_digest, variables_named};
pub(crate) use work::{Body, Executed, Work};

use crate::Error;

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("the file is cut short or damaged: {reason}"))
}

/// Returns the little-endian number of `N` bytes at `offset`, or `None` if the bytes end before it does.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut whole = [0; 8];
    whole[..N].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(whole))
}

/// Returns the text that starts at `offset` and ends with a zero byte or with the bytes.
fn text_at(bytes: &[u8], offset: u64) -> Option<String> {
    let rest = bytes.get(usize::try_from(offset).ok()?..)?;
    let length = memchr::memchr(0, rest).unwrap_or(rest.len());
    Some(String::from_utf8_lossy(&rest[..length]).into_owned())
}
