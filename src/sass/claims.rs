//! This file decodes the instructions that bind a kernel's register count: those that set a floor, and `setmaxnreg`.

use super::word::Word;
use crate::target::nvptx::occupancy::Claims;

pub(super) const USETMAXREG: u32 = 0x1c8;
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

pub(super) fn of_word(word: Word, architecture: u32) -> Claims {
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
