//! Finds where each register is live, along the instructions in layout order.

use std::ops::Range;

use index_vec::{IndexVec, index_vec};

use super::function::Analysis;
use crate::code::{Instr, VReg};

/// Returns each register's ranges of points, which are in order and do not touch.
///
/// Without debug instructions, point `2i` is just before instruction `i`, and `2i + 1` just after it. The two halves of
/// a word are both filed under the first.
pub(crate) fn live_ranges(analysis: &Analysis) -> IndexVec<VReg, Vec<Range<u32>>> {
    let code = &analysis.code;
    let mut ranges: IndexVec<VReg, Vec<Range<u32>>> = index_vec![Vec::new(); code.register_bound()];
    let mut live_until: IndexVec<VReg, Option<u32>> = index_vec![None; code.register_bound()];
    let mut start = 0;
    for (id, block) in code.blocks.iter_enumerated() {
        let instrs: Vec<&Instr> = block.instrs.iter().filter(|instr| !instr.is_debug()).collect();
        let end = start + 2 * instrs.len() as u32;
        for &register in analysis.live_out(id) {
            live_until[register] = Some(end);
        }

        for (index, instr) in instrs.into_iter().enumerate().rev() {
            let before = start + 2 * index as u32;
            let after = before + 1;
            for &result in &instr.defs {
                let until = live_until[result].take().unwrap_or(after + 1);
                ranges[code.word_of(result)].push(after..until);
            }
            for &result in &instr.details().early_clobbers {
                ranges[code.word_of(result)].push(before..after);
            }
            if !instr.is_phi() {
                for &input in &instr.uses {
                    live_until[input].get_or_insert(after);
                }
            }
        }

        for &register in analysis.live_in(id) {
            if let Some(until) = live_until[register].take() {
                ranges[code.word_of(register)].push(start..until);
            }
        }
        start = end;
    }
    ranges.into_iter().map(joined).collect()
}

/// Sorts ranges, and joins those that touch or overlap.
fn joined(mut pieces: Vec<Range<u32>>) -> Vec<Range<u32>> {
    pieces.retain(|piece| !piece.is_empty());
    pieces.sort_unstable_by_key(|piece| piece.start);

    let mut ranges: Vec<Range<u32>> = Vec::new();
    for piece in pieces {
        match ranges.last_mut() {
            Some(last) if piece.start <= last.end => last.end = last.end.max(piece.end),
            _ => ranges.push(piece),
        }
    }
    ranges
}
