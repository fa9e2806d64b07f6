//! This file finds where in a kernel its floor is set, and which code runs under each count of `setmaxnreg`.

use std::ops::Range;

use super::claims::{USETMAXREG, of_word};
use super::cubin::Function;
use super::{regions, word};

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
