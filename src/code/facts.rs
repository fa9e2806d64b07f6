//! What a user's pass is told of an instruction. It is worked out on demand, so that decoding stays quick.

use super::instr::{Instr, Op};
use crate::mir::VReg;
use crate::ptx;

/// What an instruction does, in any language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// It computes its results from its inputs, and does nothing else.
    Arithmetic,
    /// It copies, packs or unpacks bits.
    Copy,
    /// It reads memory into registers.
    Load,
    /// It writes registers to memory.
    Store,
    /// It reads and writes memory in one step, as `atom` and `red` do.
    Atomic,
    /// It uses one of the block's barriers.
    Barrier,
    /// It calls a function.
    Call,
    /// It may go on in another block.
    Branch,
    /// It may leave the function or end the thread.
    Return,
    /// It is none of the others. It may still access memory, as a copy or a texture fetch does.
    Other,
}

/// An address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Space {
    /// The address may lie in any of the others.
    Generic,
    /// The device's memory.
    Global,
    /// The block's memory.
    Shared,
    /// The thread's stack.
    Local,
    /// The constant banks.
    Constant,
    /// The parameters of a function or of a call.
    Parameter,
}

/// The access of a load, a store or an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// Where it goes.
    pub space: Space,
    /// How much one thread moves.
    pub bytes: u32,
    /// The register that the address is made from. There is none if that is a symbol or a number.
    pub base: Option<VReg>,
    /// The bytes that are added to the register or the symbol.
    pub offset: i64,
}

#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub kind: Kind,
    pub access: Option<Access>,
    /// The predicate under which it runs, and whether that must be false.
    pub guard: Option<(VReg, bool)>,
    /// The registers that it names as inputs, its guard included.
    pub inputs: Vec<VReg>,
}

impl Facts {
    /// Returns what the model alone tells.
    pub(super) fn of_model(instr: &Instr) -> Self {
        let kind = match instr.op {
            Op::Branch => Kind::Branch,
            Op::Call { .. } => Kind::Call,
            _ if !instr.details().barriers.is_empty() => Kind::Barrier,
            _ if instr.moves_bits() => Kind::Copy,
            _ if instr.purity.is_movable => Kind::Arithmetic,
            _ => Kind::Other,
        };
        Self { kind, access: None, guard: None, inputs: instr.uses.to_vec() }
    }

    /// Adds what the instruction's PTX tells. `register` finds the register of a name.
    pub(super) fn read(&mut self, instruction: &ptx::Instruction, register: impl Fn(&str) -> Option<VReg>) {
        let guard = instruction.guard.trim().trim_start_matches('@');
        self.guard = register(guard.trim_start_matches('!')).map(|predicate| (predicate, guard.starts_with('!')));

        let parts: Vec<&str> = instruction.opcode.split(['.', ':']).collect();
        self.kind = match parts[0] {
            "ret" | "exit" => Kind::Return,
            _ if parts.contains(&"async") || parts.contains(&"bulk") => return,
            "ld" | "ldu" => Kind::Load,
            "st" => Kind::Store,
            "atom" | "red" => Kind::Atomic,
            _ => return,
        };

        let Some(address) = instruction.operands.iter().find_map(|operand| operand.strip_prefix('[')) else { return };
        let sum = address.trim_end_matches(']').replace("+-", "-");
        let (base, offset) = sum.split_at(sum.find(['+', '-']).unwrap_or(sum.len()));
        let magnitude = ptx::integer(offset.trim_start_matches(['+', '-'])).unwrap_or(0) as i64;
        self.access = Some(Access {
            space: parts.iter().find_map(|part| space_named(part)).unwrap_or(Space::Generic),
            bytes: ptx::element_bytes(parts.iter().copied()) as u32,
            base: register(base),
            offset: if offset.starts_with('-') { magnitude.wrapping_neg() } else { magnitude },
        });
    }
}

fn space_named(qualifier: &str) -> Option<Space> {
    Some(match qualifier {
        "global" => Space::Global,
        "shared" => Space::Shared,
        "local" => Space::Local,
        "const" => Space::Constant,
        "param" => Space::Parameter,
        _ => return None,
    })
}

/// One register is to stand for another, among the results of an instruction or among its inputs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Renaming {
    pub is_result: bool,
    pub old: VReg,
    pub new: VReg,
}

impl Renaming {
    pub(super) fn find(all: &[Self], is_result: bool, is_old: impl Fn(VReg) -> bool) -> Option<VReg> {
        all.iter().find(|renaming| renaming.is_result == is_result && is_old(renaming.old)).map(|found| found.new)
    }
}
