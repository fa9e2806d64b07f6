//! Where each register is live, along the instructions in layout order.

use std::ops::Range;

use index_vec::{IndexVec, index_vec};

use super::Analysis;
use super::pressure::early_results;
use crate::mir::{Function, VReg};

impl Analysis {
    /// Without debug instructions, point `2i` is just before instruction `i`, and `2i + 1` just after it.
    /// A register's ranges are in order and do not touch. The two halves of a word are both filed under the first.
    pub(crate) fn live_ranges(&self, function: &Function) -> IndexVec<VReg, Vec<Range<u32>>> {
        let mut ranges: IndexVec<VReg, Vec<Range<u32>>> = index_vec![Vec::new(); function.register_bound()];
        let mut live_until: IndexVec<VReg, Option<u32>> = index_vec![None; function.register_bound()];
        let mut start = 0;
        for (id, block) in function.blocks() {
            let code = || block.instrs().iter().filter(|instr| !instr.is_debug());
            let end = start + 2 * code().count() as u32;
            self.live_out(id).iter().for_each(|&register| live_until[register] = Some(end));
            for (instr, before) in code().rev().zip((start..end).step_by(2).rev()) {
                for register in instr.defs() {
                    ranges[self.word_of(register)].push(before + 1..live_until[register].take().unwrap_or(before + 2));
                }
                for register in early_results(instr, &self.classes) {
                    ranges[self.word_of(register)].push(before..before + 1);
                }
                for register in instr.uses().filter(|_| !instr.is_phi()) {
                    live_until[register].get_or_insert(before + 1);
                }
            }
            for &register in self.live_in(id) {
                ranges[self.word_of(register)].extend(live_until[register].take().map(|until| start..until));
            }
            start = end;
        }
        for pieces in &mut ranges {
            pieces.retain(|piece| !piece.is_empty());
            pieces.sort_unstable_by_key(|piece| piece.start);
            pieces.dedup_by(|next, joined| {
                let touches = next.start <= joined.end;
                joined.end = if touches { joined.end.max(next.end) } else { joined.end };
                touches
            });
        }
        ranges
    }
}
