//! This file traces each of ptxas's spills back to the line of PTX that made the value.
//!
//! It looks for the register's last writer in the order of the addresses. A wrong answer can only make a plan worse.

use std::collections::BTreeSet;

use super::cubin::Cubin;
use super::encoding;
use super::lines::LineTable;
use super::word::{self, Word};
use crate::Error;

/// A value's maker is looked for among this many instructions before its spill.
const LONGEST_SEARCH: usize = 4000;
/// `IMAD.WIDE` and the arithmetic of doubles write two registers.
const WRITE_TWO: [u32; 4] = [0x025, 0x028, 0x029, 0x02b];

/// Returns the lines, counted from 1. The `binary` must have been assembled with `-lineinfo`.
pub(crate) fn spilled_lines(binary: &[u8]) -> Result<BTreeSet<u32>, Error> {
    let table = LineTable::of_ptx(binary)?;
    let mut lines = BTreeSet::new();
    for function in &Cubin::read(binary)?.functions {
        let words = function.words(binary);
        for spill in function.local_accesses.iter().filter(|access| access.is_spill && access.is_store) {
            let end = (spill.offset as usize / word::BYTES).min(words.len());
            let first = u32::from(spill.register);
            for register in first..first + spill.bytes.div_ceil(4) {
                let mut earlier = (end.saturating_sub(LONGEST_SEARCH)..end).rev();
                if let Some(maker) = earlier.find(|&index| writes(words[index], register))
                    && let Some(location) = table.location(function.section, (maker * word::BYTES) as u32)
                {
                    lines.extend(location.frames.first().map(|frame| frame.line));
                }
            }
        }
    }
    Ok(lines)
}

fn writes(word: Word, register: u32) -> bool {
    let Some((first, false)) = word.result() else { return false };
    let loaded = encoding::traffic_of(word);
    let loaded_registers = (loaded.local + loaded.shared + loaded.other) / 4;
    let count = if WRITE_TWO.contains(&word.opcode()) { 2 } else { loaded_registers.max(1) };
    (first..first + count).contains(&register)
}
