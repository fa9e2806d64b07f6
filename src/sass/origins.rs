//! This file traces ptxas's spills and its arithmetic back to the lines of PTX that they come from.
//!
//! It looks for a register's last writer in the order of the addresses. A wrong answer can make a plan worse, or set two
//! builds apart that are alike.

use std::collections::BTreeSet;

use super::cubin::{Cubin, Function};
use super::encoding;
use super::lines::LineTable;
use super::word::{self, Word};
use crate::Error;

/// A value's maker is looked for among this many instructions before its use.
const LONGEST_SEARCH: usize = 4000;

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
                lines.extend(last_writer(&words[..end], register).and_then(|maker| line_of(&table, function, maker)));
            }
        }
    }
    Ok(lines)
}

/// Returns the lines of the accesses that are no spills and go to local memory, or may. `binary` needs `-lineinfo`.
pub(crate) fn lines_that_may_access_frame(binary: &[u8]) -> Result<BTreeSet<u32>, Error> {
    let table = LineTable::of_ptx(binary)?;
    let mut lines = BTreeSet::new();
    for function in &Cubin::read(binary)?.functions {
        let words = function.words(binary);
        let local = function.local_accesses.iter().filter(|access| !access.is_spill);
        let generic = (0..words.len()).filter(|&index| encoding::traffic_of(words[index]).other > 0);
        let indices = local.map(|access| access.offset as usize / word::BYTES).chain(generic);
        lines.extend(indices.filter_map(|index| line_of(&table, function, index)));
    }
    Ok(lines)
}

pub(super) fn line_of(table: &LineTable, function: &Function, index: usize) -> Option<u32> {
    Some(table.location(function.section, (index * word::BYTES) as u32)?.frames.first()?.line)
}

fn last_writer(words: &[Word], register: u32) -> Option<usize> {
    (words.len().saturating_sub(LONGEST_SEARCH)..words.len()).rev().find(|&index| writes(words[index], register))
}

pub(super) fn writes(word: Word, register: u32) -> bool {
    let Some((first, false)) = word.result() else { return false };
    let loaded = encoding::traffic_of(word);
    let loaded_registers = (loaded.local + loaded.shared + loaded.other) / 4;
    let count = if word::WRITE_TWO.contains(&word.opcode()) { 2 } else { loaded_registers.max(1) };
    (first..first + count).contains(&register)
}

/// A floating-point instruction of the machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arithmetic {
    Product,
    /// It is a fused multiply-add. If what it adds is a product too, that has come from this line.
    Fused {
        added_product: Option<u32>,
    },
    /// ptxas takes either instruction for a product of halves, to balance its units, so those are not told apart.
    OfHalves,
}

/// Returns what ptxas has made of each line. The `binary` must have been assembled with `-lineinfo`.
pub(crate) fn arithmetic_by_line(binary: &[u8]) -> Result<BTreeSet<(u32, Arithmetic)>, Error> {
    let table = LineTable::of_ptx(binary)?;
    let mut found = BTreeSet::new();
    for function in &Cubin::read(binary)?.functions {
        let words = function.words(binary);
        let is_product = |&index: &usize| matches!(words[index].opcode(), word::FMUL | word::DMUL);
        for (index, word) in words.iter().enumerate() {
            let arithmetic = match word.opcode() {
                _ if is_product(&index) => Arithmetic::Product,
                word::FFMA | word::DFMA => {
                    let maker = word.third_register().and_then(|addend| last_writer(&words[..index], addend));
                    let added_product = maker.filter(is_product).and_then(|maker| line_of(&table, function, maker));
                    Arithmetic::Fused { added_product }
                }
                word::HMUL2 | word::HFMA2 | word::HFMA2_MMA => Arithmetic::OfHalves,
                _ => continue,
            };
            found.extend(line_of(&table, function, index).map(|line| (line, arithmetic)));
        }
    }
    Ok(found)
}
