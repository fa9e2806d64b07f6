//! This file parses the listing of `nvdisasm -c`.
//!
//! Under `-plr -lrm narrow` a table stands beside each instruction, with a count and one column for each register: `^`
//! where it is written, `v` where it is read, `x` for both, and `:` where it is merely live.

use rustc_hash::FxHashMap;

use crate::analysis::RegisterSet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Instruction {
    pub offset: u32,
    /// The labels that stand just before it.
    pub labels: Vec<String>,
    /// The predicate without which it does nothing, as in `!P0`.
    pub guard: Option<String>,
    /// The text starts with the opcode.
    pub text: String,
    /// This is there if the listing has the table.
    pub marked: Option<Access>,
    /// It is issued together with the next instruction, as it may be before sm_70.
    pub opens_pair: bool,
}

/// The registers that one instruction reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Access {
    pub read: RegisterSet,
    pub written: RegisterSet,
}

impl Instruction {
    /// Returns the opcode with its modifiers, as in `LDG.E.64`.
    pub fn mnemonic(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }

    /// Returns the opcode alone, as in `LDG`.
    pub fn opcode(&self) -> &str {
        self.mnemonic().split('.').next().unwrap_or_default()
    }

    /// Returns what follows the opcode, as `E` and `64` do in `LDG.E.64`.
    pub fn modifiers(&self) -> impl Iterator<Item = &str> {
        self.mnemonic().split('.').skip(1)
    }

    pub fn operands(&self) -> Vec<&str> {
        let operands = &self.text[self.mnemonic().len()..];
        let without_remark = operands.split("(*").next().unwrap_or_default();
        without_remark.split(',').map(str::trim).filter(|operand| !operand.is_empty()).collect()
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
            instruction.marked = columns.read_marks(cell);
            if let Some(first) = instructions.last_mut().filter(|first| first.opens_pair) {
                divide_writes([first, &mut instruction]);
            }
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
    let opens_pair = text.trim_start().starts_with('{');
    let text = text.trim_matches([' ', '\t', ';', '{', '}']);
    let (guard, text) = match text.strip_prefix('@') {
        Some(guarded) => guarded.split_once(' ').map(|(guard, text)| (Some(guard.to_owned()), text.trim_start()))?,
        None => (None, text),
    };
    let offset = u32::from_str_radix(offset, 16).ok()?;
    Some(Instruction { offset, guard, text: text.to_owned(), opens_pair, ..Instruction::default() })
}

/// Both instructions of a pair have the marks of both, but only one may have a guard. So each written register is left
/// to the instruction whose result is known to hold it, or else starts nearest below it.
fn divide_writes(pair: [&mut Instruction; 2]) {
    let result_of = |instruction: &Instruction| {
        let number = |operand: &&str| operand.strip_prefix('R')?.split('.').next()?.parse::<u8>().ok();
        let first = usize::from(instruction.operands().iter().find_map(number)?);
        let bits = instruction.modifiers().find_map(|modifier| modifier.parse::<u8>().ok()).unwrap_or(32);
        instruction.marked?.written[first].then(|| first..first + usize::from(bits / 32).max(1))
    };
    let results = [result_of(pair[0]), result_of(pair[1])];
    for (side, instruction) in pair.into_iter().enumerate() {
        let Some(marked) = &mut instruction.marked else { continue };
        for register in Vec::from_iter(marked.written.iter_ones()) {
            let [own, other] = [side, 1 - side].map(|side| {
                let result = results[side].as_ref().filter(|result| result.start <= register)?;
                Some(if result.contains(&register) { usize::MAX } else { result.start })
            });
            marked.written.set(register, own >= other);
        }
    }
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

    fn read_marks(&self, cell: &str) -> Option<Access> {
        let (count, marks) = cell.split_at_checked(self.first?)?;
        let mut access = Access::default();
        for (mark, register) in marks.bytes().zip(self.registers.iter().skip(count.len())) {
            let Some(register) = register.and_then(|register| u8::try_from(register).ok()) else { continue };
            access.written.set(register.into(), matches!(mark, b'^' | b'x'));
            access.read.set(register.into(), matches!(mark, b'v' | b'x'));
        }
        Some(access)
    }
}
