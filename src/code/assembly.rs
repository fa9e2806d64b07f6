//! What a piece of inline PTX does. It is decoded as one instruction that does all that its statements do.

use smallvec::SmallVec;

use super::address_role::AddressRole;
use super::instr::{Instr, Op, Work};
use super::memory::{Address, Extent, Term};
use super::rounding::Roundings;
use crate::mir::VReg;
use crate::ptx;
use crate::target::nvptx::occupancy::Claims;

/// These PTX instructions go on using their registers until a later wait.
pub(super) const ASYNCHRONOUS: [&str; 3] = ["wgmma.mma_async", "tcgen05.ld", "tcgen05.st"];

/// A piece of inline PTX with its operands put in.
pub(super) struct Assembly<'a> {
    /// The text has no comments, and calls each virtual register by its number, as in `%7`.
    pub text: &'a str,
    /// All the registers that the text may refer to.
    pub operands: &'a [VReg],
}

impl Assembly<'_> {
    /// Fills in `instr`, which already has its definitions and uses.
    pub fn decode(&self, instr: &mut Instr) {
        let instructions = ptx::instructions(self.text);
        instr.op = self.op(instr, &instructions);
        instr.work = self.work(instr);
        instr.roundings = Roundings::of_assembly(&instructions);
        instr.address_role = AddressRole::of_assembly(&instructions);
        instr.is_asynchronous = ASYNCHRONOUS.iter().any(|name| self.text.contains(name));

        if self.text.contains(".shared") {
            instr.details_mut().shared_arrays = ptx::shared_arrays(self.text);
        }
        for instruction in &instructions {
            self.add_accesses(instr, instruction);
            if let Some(barrier) = self.barrier(instruction) {
                instr.details_mut().barriers.push(barrier);
            }
            let has_vector_input = instruction.operands.get(1).is_some_and(|operand| operand.starts_with('{'));
            let claims = claims_of(&instruction.opcode, has_vector_input);
            if claims != Claims::NONE {
                instr.details_mut().claims = instr.details().claims.and(claims);
            }
        }
    }

    /// Returns the register that a word such as `%7` names, if it is one of the operands.
    fn register(&self, word: &str) -> Option<VReg> {
        let number: usize = word.strip_prefix('%')?.parse().ok()?;
        self.operands.iter().copied().find(|register| register.index() == number)
    }

    /// Recognises assembly that only moves and converts its one input, as libraries do to get a 32-bit shared address.
    fn op(&self, instr: &Instr, instructions: &[ptx::Instruction]) -> Op {
        const CONVERSIONS: [&str; 4] = ["mov.", "cvta.", "cvt.u32.u64", "cvt.u64.u32"];
        let (&[result], &[input]) = (&instr.defs[..], &instr.uses[..]) else { return Op::Other };

        let mut holder = input.to_string();
        for instruction in instructions {
            let converts = CONVERSIONS.iter().any(|start| instruction.opcode.starts_with(start));
            match &instruction.operands[..] {
                [to, from] if converts && instruction.guard.is_empty() && *from == holder => holder.clone_from(to),
                _ => return Op::Other,
            }
        }
        if self.register(&holder) == Some(result) { Op::Offset(Term::Register(input), 0) } else { Op::Other }
    }

    fn work(&self, instr: &Instr) -> Work {
        let words = instr.defs.len().max(1) as u32;
        let loads = !instr.defs.is_empty();
        if self.text.contains(".global") {
            Work::Memory { words, loads }
        } else if self.text.contains(".shared") {
            Work::Shared { loads }
        } else {
            Work::Arithmetic
        }
    }

    fn add_accesses(&self, instr: &mut Instr, instruction: &ptx::Instruction) {
        let mut bases = Vec::new();
        for (position, operand) in instruction.operands.iter().enumerate() {
            let Some(sum) = operand.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else { continue };
            let (base, offset) = self.address(instr, sum);
            bases.push(base.clone());
            let extent = self.extent(instruction, position);
            instr.details_mut().memory.addresses.push(Address { base, offset, extent });
        }
        if instruction.opcode.starts_with("cvta.shared")
            && let Some(sum) = instruction.operands.get(1)
        {
            bases.push(self.address(instr, sum).0);
        }

        if instruction.opcode.contains(".shared") && !bases.is_empty() {
            instr.details_mut().memory.shared_bases.push(bases.into());
        }
    }

    /// Reads a sum such as `%7+16` or `tile+-4` as a base and an offset.
    fn address(&self, instr: &Instr, sum: &str) -> (Term, i64) {
        let mut base = Term::Number(0);
        let mut offset = 0_i64;
        for word in sum.split('+') {
            if let Some(number) = ptx::integer(word) {
                offset = offset.wrapping_add(number as i64);
            } else if let Some(number) = word.strip_prefix('-').and_then(ptx::integer) {
                offset = offset.wrapping_sub(number as i64);
            } else if let Some(register) = self.register(word) {
                // An output holds whatever an earlier statement of the same assembly has put there.
                base = if instr.uses.contains(&register) { Term::Register(register) } else { Term::Unknown };
            } else {
                // The name may also be that of a register which the assembly declares itself.
                base = Term::Global(word.into(), 0);
            }
        }
        (base, offset)
    }

    /// Returns the extent of the access through the operand at `position`.
    fn extent(&self, instruction: &ptx::Instruction, position: usize) -> Extent {
        match size_of_access(&instruction.opcode, position) {
            Size::Bytes(bytes) => Extent::Bytes(bytes),
            Size::InOperand(operand) => {
                let word = instruction.operands.get(operand).map_or("", String::as_str);
                match self.register(word) {
                    Some(register) => Extent::In(register),
                    None => Extent::Bytes(ptx::integer(word).unwrap_or(1)),
                }
            }
        }
    }

    /// Returns the number of the block's barrier that the instruction uses.
    fn barrier(&self, instruction: &ptx::Instruction) -> Option<Term> {
        let word = instruction.operands.get(barrier_operand(&instruction.opcode)?)?;
        if let Some(number) = ptx::integer(word) {
            return Some(Term::Number(number as i64));
        }
        Some(self.register(word).map_or(Term::Unknown, Term::Register))
    }
}

/// Returns the claims of an opcode of PTX, but for its barrier. `has_vector_input` is about the second operand.
pub(super) fn claims_of(opcode: &str, has_vector_input: bool) -> Claims {
    if !["wgmma.", "tcgen05.", "setmaxnreg"].iter().any(|start| opcode.starts_with(start)) {
        return Claims::NONE;
    }
    let parts: Vec<&str> = opcode.split(['.', ':']).collect();
    let has = |part: &str| parts.contains(&part);
    match parts[..] {
        ["setmaxnreg", ..] => Claims { sets_registers: true, ..Claims::NONE },
        ["wgmma", "mma_async", ..] => {
            let columns = |part: &&str| part.strip_prefix("m64n")?.split_once('k')?.0.parse::<u16>().ok();
            let columns = u32::from(parts.iter().find_map(columns).unwrap_or(0));
            // The 64 rows are spread over 128 threads. The first type is that of the sums, and halves go in pairs.
            let has_half_sums = parts.iter().find(|part| matches!(**part, "f16" | "f32" | "s32")) == Some(&"f16");
            Claims::of_wgmma(columns / if has_half_sums { 4 } else { 2 }, has_vector_input, has("sp"))
        }
        ["tcgen05", "ld" | "st", ..] => {
            let repeats = parts.iter().find_map(|part| part.strip_prefix('x')?.parse::<u16>().ok()).unwrap_or(1);
            let shapes = [("16x128b", 2), ("16x256b", 4)];
            let width = shapes.into_iter().find(|(shape, _)| has(shape)).map_or(1, |(_, width)| width);
            Claims::of_tensor_access(width * u32::from(repeats))
        }
        // The others of these only order tensor memory, or release it.
        ["tcgen05", ..] => {
            Claims { tensor_memory: !opcode.contains("fence") && !opcode.contains("relinq"), ..Claims::NONE }
        }
        _ => Claims::NONE,
    }
}

/// What gives the size of an access.
#[derive(Clone, Copy, Debug)]
pub(super) enum Size {
    Bytes(u64),
    InOperand(usize),
}

/// Returns the size of the access that an opcode of PTX makes through its operand at `position`.
pub(super) fn size_of_access(opcode: &str, position: usize) -> Size {
    const MBARRIER_BYTES: u64 = 8;
    const MATRIX_ROW_BYTES: u64 = 16;
    let parts: SmallVec<[&str; 8]> = opcode.split('.').collect();
    match parts[..] {
        ["mbarrier", ..] | ["cp", "async", "mbarrier", ..] => Size::Bytes(MBARRIER_BYTES),
        // A copy names its destination and its source, and any further address is that of its barrier.
        ["cp" | "st" | "red", ..] if position >= 2 => Size::Bytes(MBARRIER_BYTES),
        ["cp", ..] if !parts.contains(&"tensor") => Size::InOperand(2),
        ["st", "bulk", ..] => Size::InOperand(1),
        ["ldmatrix" | "stmatrix", ..] => Size::Bytes(MATRIX_ROW_BYTES),
        ["ld" | "st" | "atom" | "red", ..] => Size::Bytes(ptx::element_bytes(parts.into_iter())),
        _ => Size::Bytes(1),
    }
}

/// Returns the position of the operand that has a barrier's number, if the opcode uses one of the block's barriers.
pub(super) fn barrier_operand(opcode: &str) -> Option<usize> {
    let has = |qualifier: &str| opcode.split('.').any(|part| part == qualifier);
    if !matches!(opcode.split('.').next(), Some("bar" | "barrier")) || has("warp") || has("cluster") {
        return None;
    }
    // A reduction names its result first.
    Some(if has("red") { 1 } else { 0 })
}
