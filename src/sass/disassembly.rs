//! This file parses the listing of `nvdisasm -c -plr -lrm narrow`, which shows the life of each register.
//!
//! Beside each instruction stands a table with a count and one column for each register: `^` where it is written, `v`
//! where it is read, `x` for both, and `:` where it is merely live.

use bitvec::array::BitArray;
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Instruction {
    pub offset: u32,
    /// The labels that stand just before it.
    pub labels: Vec<String>,
    /// It has a predicate, so it may do nothing.
    pub is_guarded: bool,
    /// The text starts with the opcode.
    pub text: String,
    /// This is nvdisasm's count of the registers in use.
    pub live: u32,
    pub written: RegisterSet,
    /// These registers hold a value before the instruction.
    pub held: RegisterSet,
}

/// A set of general-purpose registers, of which there are 256.
pub(crate) type RegisterSet = BitArray<[u64; 4]>;

impl Instruction {
    /// Returns the opcode with its modifiers, as in `LDG.E.64`.
    pub fn mnemonic(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }

    /// Returns the opcode alone, as in `LDG`.
    pub fn opcode(&self) -> &str {
        self.mnemonic().split('.').next().unwrap_or_default()
    }

    pub fn operands(&self) -> Vec<&str> {
        let operands = &self.text[self.mnemonic().len()..];
        let without_remark = operands.split("(*").next().unwrap_or_default();
        without_remark.split(',').map(str::trim).collect()
    }

    /// Returns the labels and the functions that it names.
    pub fn targets(&self) -> Vec<&str> {
        if let Some((_, list)) = self.text.split_once("BRANCH_TARGETS ") {
            return list.split('"').next().unwrap_or_default().split(',').map(str::trim).collect();
        }
        let named = self.text.split_once("`(").and_then(|(_, rest)| rest.split_once(')'));
        named.map(|(target, _)| target).into_iter().collect()
    }
}

/// Returns each function's instructions, by its name.
pub(crate) fn parse_listing(listing: &str) -> FxHashMap<String, Vec<Instruction>> {
    let mut functions: Vec<(String, Vec<Instruction>)> = Vec::new();
    let mut columns = Columns::default();
    let mut labels = Vec::new();

    for line in listing.lines() {
        let (code, table) = line.split_once("// |").unwrap_or((line, ""));
        let code = code.split("// +").next().unwrap_or_default().trim();
        let cell = table.split('|').next().unwrap_or_default();

        if let Some(section) = code.strip_prefix(".section")
            && let Some(name) = section.trim_start().strip_prefix(".text.")
        {
            functions.push((name.split(',').next().unwrap_or_default().to_owned(), Vec::new()));
            columns = Columns::default();
            labels.clear();
        } else if let Some(label) = code.strip_suffix(':') {
            labels.push(label.to_owned());
        } else if let Some(mut instruction) = parse_instruction(code)
            && let Some((_, instructions)) = functions.last_mut()
        {
            instruction.labels = std::mem::take(&mut labels);
            columns.read_marks(cell, &mut instruction);
            instructions.push(instruction);
            continue;
        }
        columns.read_heading(cell);
    }
    functions.into_iter().collect()
}

/// Parses a line such as `/*01a0*/ @!P0 LDL R4, [R1+0x8] ;`.
fn parse_instruction(code: &str) -> Option<Instruction> {
    let (offset, text) = code.strip_prefix("/*")?.split_once("*/")?;
    // Before sm_70, braces hold two instructions that are issued together.
    let text = text.trim_matches([' ', '\t', ';', '{', '}']);
    let (is_guarded, text) = match text.strip_prefix('@') {
        Some(guarded) => (true, guarded.split_once(' ')?.1.trim_start()),
        None => (false, text),
    };
    let offset = u32::from_str_radix(offset, 16).ok()?;
    Some(Instruction { offset, is_guarded, text: text.to_owned(), ..Instruction::default() })
}

/// The register that each column of the table stands for. The heading has its digits from top to bottom.
#[derive(Default)]
struct Columns {
    registers: Vec<Option<u32>>,
    /// The marks start here, after the count.
    first: Option<usize>,
}

impl Columns {
    fn read_heading(&mut self, cell: &str) {
        if self.first.is_some() {
            return;
        }
        self.registers.resize(self.registers.len().max(cell.len()), None);
        for (register, digit) in self.registers.iter_mut().zip(cell.chars()) {
            if let Some(digit) = digit.to_digit(10) {
                *register = Some(register.unwrap_or(0).saturating_mul(10).saturating_add(digit));
            }
        }
        self.first = cell.find('#').map(|count| count + 1);
    }

    fn read_marks(&self, cell: &str, instruction: &mut Instruction) {
        let Some((count, marks)) = self.first.and_then(|first| cell.split_at_checked(first)) else { return };
        instruction.live = count.trim().parse().unwrap_or(0);
        for (mark, register) in marks.bytes().zip(self.registers.iter().skip(count.len())) {
            let Some(register) = register.and_then(|register| u8::try_from(register).ok()) else { continue };
            if matches!(mark, b'^' | b'x') {
                instruction.written.set(register.into(), true);
            }
            if matches!(mark, b'v' | b'x' | b':') {
                instruction.held.set(register.into(), true);
            }
        }
    }
}
