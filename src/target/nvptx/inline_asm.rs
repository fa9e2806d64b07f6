//! What inline assembly prints.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::mir::{Instr, Operand, OperandKind, VReg};

static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"//[^\n]*|(?s:/\*.*?\*/)").expect("valid pattern"));

/// A reference to an operand, as `$0` or `${0:x}`, or an escape such as `$$` or `${:uid}`.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\$|([0-9]+)|\{([0-9]*)[^}]*\})").expect("valid pattern"));

/// Its text without comments.
pub(super) fn asm_code(instr: &Instr) -> Option<String> {
    Some(COMMENT.replace_all(&instr.inline_asm()?, " ").into_owned())
}

/// The operands that `$0`, `$1` and so on stand for. A memory operand has two: a base and an offset.
fn operand_groups(instr: &Instr) -> Vec<Vec<Operand<'_>>> {
    // After the text and a word of flags come groups: a descriptor that counts the group's operands, then those.
    let mut groups = Vec::new();
    let mut index = 2;
    while let Some(descriptor) = instr.operand(index).and_then(Operand::immediate) {
        let count = (descriptor as usize & 0xffff) / 8;
        groups.push(instr.operands().skip(index + 1).take(count).collect());
        index += 1 + count;
    }
    groups
}

fn group_number(reference: &Captures<'_>) -> Option<usize> {
    reference.get(1).or(reference.get(2))?.as_str().parse().ok()
}

/// Only the operands that the text refers to are printed.
pub(super) fn printed_registers(instr: &Instr, mut visit: impl FnMut(VReg)) {
    let groups = operand_groups(instr);
    for reference in REFERENCE.captures_iter(&asm_code(instr).unwrap_or_default()) {
        let first = group_number(&reference).and_then(|number| groups.get(number)?.first());
        if let Some(register) = first.and_then(|operand| operand.register()) {
            visit(register);
        }
    }
}

/// The PTX that inline assembly becomes, except that a virtual register keeps its name in the MIR, such as `%7`.
pub(super) fn asm_ptx(instr: &Instr) -> Option<String> {
    let code = asm_code(instr)?;
    let groups = operand_groups(instr);
    let substitute = |reference: &Captures<'_>| match group_number(reference).and_then(|number| groups.get(number)) {
        Some(group) => match &group[..] {
            [base, offset] => format!("[{}+{}]", spelling(*base), spelling(*offset)),
            others => others.iter().map(|&operand| spelling(operand)).collect(),
        },
        None => "$".to_owned(),
    };
    Some(REFERENCE.replace_all(&code, substitute).into_owned())
}

fn spelling(operand: Operand<'_>) -> String {
    match (operand.kind(), operand.name()) {
        (OperandKind::Virtual(register), _) => register.to_string(),
        (OperandKind::Global, Some(name)) if operand.symbol_offset() != 0 => {
            format!("{name}+{}", operand.symbol_offset())
        }
        (_, Some(name)) => name.into_owned(),
        _ => operand.text().to_owned(),
    }
}

/// The virtual register that a word of [`asm_ptx`] names, if it is one of the instruction's own.
pub(super) fn asm_register(instr: &Instr, word: &str) -> Option<VReg> {
    let number: usize = word.strip_prefix('%')?.parse().ok()?;
    instr.operands().filter_map(Operand::register).find(|register| register.index() == number)
}
