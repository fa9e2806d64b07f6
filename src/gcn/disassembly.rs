//! Reads llvm-objdump's listing into the instructions that llc's assembly would have given.
//!
//! A listing has no labels, so each instruction gets its address as one, and a branch gets that of its target.

use rustc_hash::FxHashMap;

use super::instruction::{Instruction, number};

#[derive(Default)]
pub(crate) struct Disassembled<'a> {
    pub code: Vec<Instruction<'a>>,
    /// Each instruction's distance in bytes from the start of the function.
    pub offsets: Vec<u32>,
}

/// Returns the functions of a listing, by name.
pub(crate) fn parse_disassembly(listing: &str) -> FxHashMap<&str, Disassembled<'_>> {
    let mut functions: Vec<(&str, u64, Disassembled<'_>)> = Vec::new();
    for (line, text) in listing.lines().enumerate() {
        if let Some((start, name)) = text.strip_suffix(">:").and_then(|heading| heading.split_once(" <"))
            && let Ok(start) = u64::from_str_radix(start, 16)
        {
            functions.push((name, start, Disassembled::default()));
        } else if let Some((_, start, function)) = functions.last_mut()
            && let Some((statement, comment)) = text.split_once("//")
            && let Some((address, _)) = comment.trim_start().split_once(':')
            && let Some(offset) = u64::from_str_radix(address, 16).ok().and_then(|own| own.checked_sub(*start))
        {
            let (mnemonic, arguments) = statement.trim().split_once(' ').unwrap_or((statement.trim(), ""));
            let labels = vec![address];
            function.code.push(Instruction { line, labels, mnemonic, arguments, ..Instruction::default() });
            function.offsets.push(offset as u32);
        }
    }
    for (_, _, function) in &mut functions {
        function.label_branches();
    }
    functions.into_iter().map(|(name, _, function)| (name, function)).collect()
}

impl Disassembled<'_> {
    /// Returns whether the disassembler has printed some of its words as data, for want of knowing them.
    pub fn has_unknown_words(&self) -> bool {
        self.code.iter().any(|instruction| instruction.mnemonic.starts_with(['.', '<']))
    }

    fn label_branches(&mut self) {
        for index in 0..self.code.len() {
            let is_far = self.code[index].mnemonic == "s_setpc_b64";
            let target = if is_far { self.far_target(index) } else { self.near_target(index) };
            if let Some(target) = target.and_then(|offset| self.offsets.binary_search(&offset).ok()) {
                self.code[index].arguments = self.code[target].labels[0];
                if is_far {
                    self.code[index].mnemonic = "s_branch";
                }
            }
        }
    }

    /// A branch has a signed count of words from the instruction after it.
    fn near_target(&self, index: usize) -> Option<u32> {
        let Instruction { mnemonic, arguments, .. } = self.code[index];
        if mnemonic != "s_branch" && !mnemonic.starts_with("s_cbranch") {
            return None;
        }
        let words = signed(arguments)? as i16;
        self.offsets[index].checked_add_signed(4 + 4 * i32::from(words))
    }

    /// A far branch reads the address after its `s_getpc_b64`, adds a constant, and jumps there.
    fn far_target(&self, index: usize) -> Option<u32> {
        const LONGEST_SEQUENCE: usize = 10;

        let start =
            (index.saturating_sub(LONGEST_SEQUENCE)..index).rfind(|&at| self.code[at].mnemonic == "s_getpc_b64")?;
        if self.code[start].arguments != self.code[index].arguments {
            return None;
        }
        let addition =
            self.code[start..index].iter().find(|own| matches!(own.mnemonic, "s_add_u32" | "s_add_co_u32"))?;
        self.offsets[start].checked_add(4)?.checked_add_signed(signed(addition.operands().last()?)?)
    }
}

fn signed(text: &str) -> Option<i32> {
    text.parse().ok().or_else(|| number(text).map(u32::cast_signed))
}
