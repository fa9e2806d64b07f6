//! This file finds the instructions that bind a kernel's register count: those that set a floor, and `setmaxnreg`.

use std::ops::Range;

use super::cubin::Function;
use super::regions;
use super::word::{self, Word};
use crate::target::nvptx::occupancy::Claims;

const USETMAXREG: u32 = 0x1c8;
const STTM: u32 = 0x1ed;
const LDTM: u32 = 0x1ee;
const HGMMA: u32 = 0x1f0;
const IGMMA: u32 = 0x1f1;
const BGMMA: u32 = 0x1f2;
const QGMMA: u32 = 0x1f3;

/// Returns the claims that a cubin's attributes do not tell.
pub(super) fn of_code(code: &[u8], architecture: u32) -> Claims {
    let mut claims = Claims::NONE;
    if architecture >= 90 {
        for &bytes in code.as_chunks().0 {
            claims = claims.and(of_word(Word(u128::from_le_bytes(bytes)), architecture));
        }
    }
    claims
}

fn of_word(word: Word, architecture: u32) -> Claims {
    match (word.opcode(), architecture) {
        (USETMAXREG, _) => Claims { sets_registers: true, ..Claims::NONE },
        (opcode @ (HGMMA | IGMMA | BGMMA | QGMMA), 90) => {
            let columns = match opcode {
                // Integers come in 8, 16, 24 and 32 columns, and then in steps of 16. The field counts those by three.
                IGMMA => match word.bits(53, 6) / 3 {
                    narrow @ 0..4 => 8 * (narrow + 1),
                    wide => 16 * (wide - 1),
                },
                _ => 8 * (word.bits(53, 5) + 1),
            };
            let has_half_sums = matches!(opcode, HGMMA | QGMMA) && !word.has(75);
            Claims::of_wgmma(columns / if has_half_sums { 4 } else { 2 }, word.has(10), word.has(73))
        }
        (LDTM | STTM, 100..120) => {
            let width = [2, 4, 1, 1][word.bits(81, 2) as usize];
            Claims::of_tensor_access(width << word.bits(83, 3))
        }
        _ => Claims::NONE,
    }
}

/// Returns the offset of the first instruction that sets the function's floor.
pub(crate) fn floor_offset(function: &Function, cubin: &[u8], architecture: u32) -> Option<u32> {
    let floor = Some(function.claims.floor).filter(|&floor| floor > 0)?;
    let index = function.words(cubin).into_iter().position(|word| of_word(word, architecture).floor == floor)?;
    Some((index * word::BYTES) as u32)
}

/// One `setmaxnreg`, and the code that runs under its count.
pub(crate) struct Allotment {
    pub offset: u32,
    pub registers: u32,
    pub is_increase: bool,
    /// These are offsets. Where another `setmaxnreg` follows, they include it.
    pub code: Vec<Range<u32>>,
}

pub(crate) fn allotments(kernel: &Function, cubin: &[u8], architecture: u32) -> Vec<Allotment> {
    if !kernel.claims.sets_registers {
        return Vec::new();
    }
    let words = kernel.words(cubin);
    let end = kernel.subroutines.first().map_or(words.len(), |callee| callee.start);
    let marks: Vec<usize> = (0..end).filter(|&index| words[index].opcode() == USETMAXREG).collect();
    let offset = |index: usize| (index * word::BYTES) as u32;

    let mut allotments = Vec::new();
    for (&mark, reached) in marks.iter().zip(regions::reached_from(&words, 0..end, architecture, &marks)) {
        allotments.push(Allotment {
            offset: offset(mark),
            registers: words[mark].bits(32, 9),
            is_increase: words[mark].has(73),
            code: reached.into_iter().map(|range| offset(range.start)..offset(range.end)).collect(),
        });
    }
    allotments
}
