//! Turns an `INLINEASM` instruction into the PTX that llc will print for it.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::code::assembly::Assembly;
use crate::code::instr::Instr;
use crate::mir::{self, Operand, OperandKind, VReg};

static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"//[^\n]*|(?s:/\*.*?\*/)").expect("valid pattern"));

/// This matches a reference to an operand, as `$0` or `${0:x}`, or an escape such as `$$` or `${:uid}`.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\$|([0-9]+)|\{([0-9]*)[^}]*\})").expect("valid pattern"));

pub(super) struct InlineAsm<'a> {
    source: &'a mir::Instr,
    /// The text with its operands put in. A virtual register keeps its name in the MIR, such as `%7`.
    text: String,
    /// The registers that the text refers to. llc prints no others.
    printed: Vec<VReg>,
}

impl<'a> InlineAsm<'a> {
    pub fn of(source: &'a mir::Instr) -> Option<Self> {
        let template = source.inline_asm()?;
        let template = COMMENT.replace_all(&template, " ");
        let groups = operand_groups(source);

        let mut printed = Vec::new();
        let text = REFERENCE.replace_all(&template, |reference: &Captures<'_>| {
            let Some(group) = group_number(reference).and_then(|number| groups.get(number)) else {
                return "$".to_owned();
            };
            if let Some(register) = group.first().and_then(|operand| operand.register()) {
                printed.push(register);
            }
            match group[..] {
                [base, offset] => format!("[{}+{}]", spelling(base), spelling(offset)),
                _ => group.iter().map(|&operand| spelling(operand)).collect(),
            }
        });
        Some(Self { source, text: text.into_owned(), printed })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn printed_registers(&self) -> &[VReg] {
        &self.printed
    }

    pub fn decode(&self, instr: &mut Instr) {
        let operands: Vec<VReg> = self.source.operands().filter_map(Operand::register).collect();
        Assembly { text: &self.text, operands: &operands }.decode(instr);
        instr.has_literal = true;
    }
}

/// Returns the operands that `$0`, `$1` and so on stand for. A memory operand has two: a base and an offset.
fn operand_groups(instr: &mir::Instr) -> Vec<Vec<Operand<'_>>> {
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
