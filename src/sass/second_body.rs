//! Finds the second body of a kernel that was built for a usual block, so that its figures can be counted apart.

use super::cubin::{Function, SecondBody};
use super::encoding::{self, Traffic};
use super::regions;
use super::word::Word;

/// The lowest 64 bits of `PMTRIG 0x0` without a guard, with which such a body starts.
const MARK: u64 = 0x7801;

impl Function {
    /// Takes the accesses of the second body, if there is one, out of the kernel's own.
    pub(super) fn set_second_body_apart(&mut self, cubin: &[u8], architecture: u32) {
        let is_mark = |word: Word| word.0 as u64 == MARK;
        let has_mark = self.code(cubin).as_chunks().0.iter().any(|&bytes| is_mark(Word(u128::from_le_bytes(bytes))));
        if architecture < 70 || !self.is_kernel || !has_mark {
            return;
        }
        let words = self.words(cubin);
        let end = self.subroutines.first().map_or(words.len(), |callee| callee.start);
        let ranges = regions::reached_only_through(&words, 0..end, architecture, |index| is_mark(words[index]));
        if ranges.first().is_none_or(|first| first.start == 0) {
            return;
        }

        let mut second = SecondBody { ranges, ..SecondBody::default() };
        self.traffic = Traffic::default();
        for (index, &word) in words.iter().enumerate() {
            let traffic = if second.has(index) { &mut second.traffic } else { &mut self.traffic };
            *traffic += encoding::traffic_of(word);
        }
        for access in std::mem::take(&mut self.local_accesses) {
            if !second.has_offset(access.offset) {
                self.local_accesses.push(access);
            } else if access.is_spill {
                second.spills.add(access.is_store, access.bytes);
            }
        }
        self.second_body = Some(second);
    }
}
