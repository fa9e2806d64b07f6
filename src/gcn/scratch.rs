//! Finds a function's accesses to scratch, which is the memory of each thread's stack, and where in the frame they go.
//!
//! llc reaches scratch either by instructions of its own, or as a buffer that four reserved SGPRs describe.

use std::collections::BTreeSet;
use std::ops::Range;

use super::flow::Flow;
use super::instruction::{Instruction, VectorRegisters, number};

#[derive(Clone, Debug)]
pub(crate) struct ScratchAccess {
    /// The index of its instruction.
    pub index: usize,
    pub is_store: bool,
    pub bytes: u32,
    pub registers: VectorRegisters,
    /// What is added to `offset`.
    pub address: Address,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    /// Nothing is added.
    Immediate,
    /// An SGPR that is known to stand for this many bytes of each thread's frame.
    Known(u32),
    /// Some other SGPR, such as a callee's stack pointer.
    Scalar,
    Vector,
}

impl ScratchAccess {
    /// Returns its place in a kernel's frame, if that is known.
    pub fn start(&self) -> Option<u32> {
        match self.address {
            Address::Immediate => self.offset.try_into().ok(),
            Address::Known(base) => base.checked_add_signed(self.offset),
            Address::Scalar | Address::Vector => None,
        }
    }
}

/// `buffer` names the SGPRs that describe scratch, as in `s[0:3]`, if the function reaches it as a buffer.
pub(crate) fn scratch_accesses(
    code: &[Instruction<'_>],
    flow: &Flow,
    buffer: Option<&str>,
    wave_size: u32,
) -> Vec<ScratchAccess> {
    let mut accesses = Vec::new();
    for (index, instruction) in code.iter().enumerate() {
        let Some(parts) = Parts::of(instruction).filter(|parts| parts.buffer.is_none() || parts.buffer == buffer)
        else {
            continue;
        };
        let Some(registers) = VectorRegisters::all_in(parts.data).next() else { continue };
        // A buffer's scalar offset counts the bytes of a whole wave.
        let scale = if parts.buffer.is_some() { wave_size } else { 1 };
        let address = if parts.vector != "off" {
            Address::Vector
        } else if matches!(parts.scalar, "off" | "0" | "null") {
            Address::Immediate
        } else {
            let value = constant_in(parts.scalar, &code[flow.block_around(index).start..index]);
            value.filter(|value| value % scale == 0).map_or(Address::Scalar, |value| Address::Known(value / scale))
        };
        let offset =
            instruction.arguments.split_whitespace().find_map(|word| word.strip_prefix("offset:")?.parse().ok());
        accesses.push(ScratchAccess {
            index,
            is_store: parts.is_store,
            bytes: bytes_of(instruction.mnemonic, &registers),
            registers,
            address,
            offset: offset.unwrap_or(0),
        });
    }
    accesses
}

/// Returns the instructions that llc's comments call spills or reloads, with their bytes.
///
/// A clause has one comment for all its instructions, of which only some may be meant.
pub(crate) fn marked_as_spills(code: &[Instruction<'_>]) -> Vec<(Range<usize>, u32)> {
    let mut marked = Vec::new();
    for (index, instruction) in code.iter().enumerate() {
        if let Some((bytes, kind)) = instruction.comment.split_once("-byte ")
            && (kind.contains("Spill") || kind.contains("Reload"))
            && let Ok(bytes) = bytes.parse()
        {
            let end = index + 1 + instruction.clause_length().unwrap_or(0);
            marked.push((index..end.min(code.len()), bytes));
        }
    }
    marked
}

/// Returns the SGPRs that describe scratch, if the function's spills go through a buffer and leave no doubt which.
pub(crate) fn buffer_of_spills<'a>(code: &[Instruction<'a>]) -> Option<&'a str> {
    let buffers_in = |(marked, _): (Range<usize>, u32)| -> BTreeSet<&str> {
        code[marked].iter().filter_map(|instruction| Parts::of(instruction)?.buffer).collect()
    };
    let common = marked_as_spills(code).into_iter().map(buffers_in).reduce(|common, more| &common & &more)?;
    common.first().copied().filter(|_| common.len() == 1)
}

/// The operands of an instruction that may access scratch.
struct Parts<'a> {
    is_store: bool,
    data: &'a str,
    vector: &'a str,
    scalar: &'a str,
    buffer: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(instruction: &Instruction<'a>) -> Option<Self> {
        let mut words = instruction.mnemonic.split('_');
        let family = words.next().filter(|family| matches!(*family, "scratch" | "buffer"))?;
        let is_store = words.next().filter(|verb| matches!(*verb, "load" | "store"))? == "store";
        let operands: Vec<&str> =
            instruction.operands().filter_map(|operand| operand.split_whitespace().next()).collect();
        match (family, &operands[..]) {
            ("buffer", &[data, vector, buffer, scalar]) => {
                Some(Self { is_store, data, vector, scalar, buffer: Some(buffer) })
            }
            ("scratch", &[vector, data, scalar]) if is_store => {
                Some(Self { is_store, data, vector, scalar, buffer: None })
            }
            ("scratch", &[data, vector, scalar]) => Some(Self { is_store, data, vector, scalar, buffer: None }),
            _ => None,
        }
    }
}

fn bytes_of(mnemonic: &str, registers: &VectorRegisters) -> u32 {
    let has = |ends: &[&str]| mnemonic.split('_').any(|word| ends.iter().any(|end| word.ends_with(end)));
    if has(&["byte", "b8", "u8", "i8"]) {
        1
    } else if has(&["short", "b16", "u16", "i16"]) {
        2
    } else {
        4 * registers.0.len() as u32
    }
}

/// Returns the constant that the `earlier` instructions of a block have left in an SGPR.
fn constant_in(sgpr: &str, earlier: &[Instruction<'_>]) -> Option<u32> {
    let wanted: u32 = sgpr.strip_prefix('s')?.parse().ok()?;
    let holds = |operand: &str| {
        let numbers = operand.strip_prefix("s[").and_then(|rest| rest.split_once(']')?.0.split_once(':'));
        numbers.is_some_and(|(first, last)| number(first) <= Some(wanted) && Some(wanted) <= number(last))
    };
    for instruction in earlier.iter().rev().filter(|instruction| Parts::of(instruction).is_none()) {
        match (instruction.mnemonic, &instruction.operands().collect::<Vec<_>>()[..]) {
            ("s_mov_b32", &[written, value]) if written == sgpr => return number(value),
            // The constant of this one has a sign.
            ("s_movk_i32", &[written, value]) if written == sgpr => {
                return number(value).filter(|&value| value < 0x8000);
            }
            _ if instruction.is_inline || instruction.is_call() || instruction.mnemonic.starts_with("s_movrel") => {
                break;
            }
            _ if instruction.has_word(sgpr) || instruction.operands().any(holds) => break,
            _ => {}
        }
    }
    None
}
