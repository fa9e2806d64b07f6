//! Tells which of a kernel's accesses to scratch are spills, and which loop each is in.

use std::collections::BTreeMap;

use super::flow::Flow;
use super::instruction::{Instruction, number};
use super::scratch::{Address, ScratchAccess, buffer_of_spills, marked_as_spills, scratch_accesses};
use crate::Error;
use crate::analysis::Loops;

pub(crate) struct Sites {
    pub accesses: Vec<Site>,
    /// No comments mark all the spills, so they are told by their addresses, which may take in parts of arrays.
    pub are_spills_by_address: bool,
    pub has_calls: bool,
}

/// Instructions are named by their index.
pub(crate) struct Site {
    pub index: usize,
    pub is_store: bool,
    pub bytes: u32,
    pub is_spill: bool,
    /// It is `None` for code that no branch which regroom can follow leads to.
    pub loop_depth: Option<u32>,
    /// The first instruction of the innermost loop.
    pub loop_start: Option<usize>,
}

/// `spilled` is the count of spilled VGPRs in the kernel's metadata.
pub(crate) fn scratch_sites(code: &[Instruction<'_>], wave_size: u32, spilled: Option<u32>) -> Result<Sites, Error> {
    let flow = Flow::new(code)?;
    let loops = Loops::of_graph(&flow.cfg)?;
    let mut places = vec![(None, None); code.len()];
    for &block in &flow.cfg.order {
        let start = loops.around(block).map(|found| flow.blocks[found.blocks[0]].start);
        places[flow.blocks[block].clone()].fill((Some(loops.depth(block)), start));
    }

    let buffer = buffer_of_spills(code).map(str::to_owned).or_else(|| buffer_of_prologue(code));
    let found = scratch_accesses(code, &flow, buffer.as_deref(), wave_size);
    let mut is_marked = vec![false; code.len()];
    for (marked, _) in marked_as_spills(code) {
        is_marked[marked].fill(true);
    }
    let has_calls = code.iter().any(Instruction::is_call);
    let lacks_marks = spilled != Some(0) && (!is_marked.contains(&true) || may_hide_spills(code, &found, &is_marked));
    // A call's arguments are addressed from the stack pointer.
    let is_argument = |access: &ScratchAccess| has_calls && code[access.index].has_word("s32");
    let in_frame = found.iter().filter(|access| !is_argument(access));
    let first_slot = spilled.filter(|_| lacks_marks).and_then(|spilled| first_slot(in_frame, spilled));

    let mut accesses = Vec::new();
    for access in found {
        let index = access.index;
        let is_spill = match access.address {
            // A clause's comment may be meant for only some of its instructions.
            Address::Vector => !marked_as_spills(&code[index..=index]).is_empty(),
            _ if lacks_marks => access.start() >= first_slot && !is_argument(&access),
            _ => is_marked[index],
        };
        let (loop_depth, loop_start) = places[index];
        accesses.push(Site { index, is_store: access.is_store, bytes: access.bytes, is_spill, loop_depth, loop_start });
    }
    Ok(Sites { accesses, are_spills_by_address: lacks_marks, has_calls })
}

/// Returns where the spills start in the frame, if the stores from there on add up to just the `spilled` VGPRs.
///
/// llc lays out a kernel's arrays first, and its spills after them. Its count may include stores that it has removed since.
fn first_slot<'a>(accesses: impl Iterator<Item = &'a ScratchAccess>, spilled: u32) -> Option<u32> {
    let mut stored = BTreeMap::<u32, u64>::new();
    for access in accesses.filter(|access| access.address != Address::Vector) {
        let bytes = stored.entry(access.start()?).or_default();
        if access.is_store {
            *bytes += u64::from(access.bytes);
        }
    }
    let mut left = 4 * u64::from(spilled);
    for (start, bytes) in stored.into_iter().rev() {
        left = left.checked_sub(bytes)?;
        if left == 0 {
            return Some(start);
        }
    }
    None
}

/// Older releases of llc have no comment on a clause or on the spills in it.
fn may_hide_spills(code: &[Instruction<'_>], accesses: &[ScratchAccess], is_marked: &[bool]) -> bool {
    let mut is_in_clause = vec![false; code.len()];
    for (index, instruction) in code.iter().enumerate() {
        let Some(length) = instruction.clause_length() else { continue };
        if is_marked[index] {
            return false;
        }
        is_in_clause[index..code.len().min(index + 1 + length)].fill(true);
    }
    accesses.iter().any(|access| access.address != Address::Vector && is_in_clause[access.index])
}

/// Returns the SGPRs that describe scratch, if the kernel reaches it as a buffer.
///
/// The launch puts that description into `s[0:3]`. The prologue may move it, and then adds the wave's offset to its base.
fn buffer_of_prologue(code: &[Instruction<'_>]) -> Option<String> {
    if code.iter().any(|instruction| instruction.mnemonic.starts_with("scratch_")) {
        return None;
    }
    let mut copies = Vec::new();
    let mut is_added_in_place = false;
    for instruction in code {
        match (instruction.mnemonic, &instruction.operands().collect::<Vec<_>>()[..]) {
            ("s_mov_b64", &[copy, "s[0:1]"]) => {
                copies.extend(copy.strip_prefix("s[").and_then(|rest| number(rest.split_once(':')?.0)));
            }
            ("s_add_u32", &[sum, base, _]) if sum == base => match sum.strip_prefix('s').and_then(number) {
                Some(0) => is_added_in_place = true,
                Some(first) if first % 4 == 0 && copies.contains(&first) => {
                    return Some(format!("s[{first}:{}]", first + 3));
                }
                _ => {}
            },
            // The jump over the code that loads the arguments is no `s_cbranch`.
            (mnemonic, _) if mnemonic.starts_with("s_cbranch") || instruction.is_call() => break,
            _ => {}
        }
    }
    is_added_in_place.then(|| "s[0:3]".to_owned())
}
