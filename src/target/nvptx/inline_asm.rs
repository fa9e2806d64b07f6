//! What inline assembly prints.

use std::sync::LazyLock;

use regex::Regex;

use crate::mir::{Instr, VReg};

static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"//[^\n]*|(?s:/\*.*?\*/)").expect("valid pattern"));

/// Its text without comments.
pub(super) fn asm_code(instr: &Instr) -> Option<String> {
    Some(COMMENT.replace_all(&instr.inline_asm()?, " ").into_owned())
}

/// Only the operands that the text refers to are printed.
pub(super) fn printed_registers(instr: &Instr, mut visit: impl FnMut(VReg)) {
    // After the text and a word of flags come groups: a descriptor that counts the group's operands, then those.
    let mut groups = Vec::new();
    let mut index = 2;
    while let Some(descriptor) = instr.operand(index).and_then(|operand| operand.immediate()) {
        groups.push(instr.operand(index + 1).and_then(|operand| operand.register()));
        index += 1 + (descriptor as usize & 0xffff) / 8;
    }
    for reference in asm_code(instr).unwrap_or_default().replace("$$", "").split('$').skip(1) {
        let digits: String = reference.trim_start_matches('{').chars().take_while(char::is_ascii_digit).collect();
        if let Some(register) = digits.parse().ok().and_then(|group: usize| *groups.get(group)?) {
            visit(register);
        }
    }
}
