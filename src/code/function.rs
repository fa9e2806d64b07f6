//! One decoded function.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};

use super::cfg::Cfg;
use super::declarations::Declarations;
use super::instr::{Instr, Op};
use super::memory::Term;
use super::parts::Parts;
use crate::Error;
use crate::diagnostic::Named;
use crate::mir::{BlockId, InstrId, VReg};
use crate::target::RegClass;

/// A function's blocks, instructions and registers. Each register lives and dies as a whole.
#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub name: String,
    /// The blocks are in layout order, and the first is the entry.
    pub blocks: IndexVec<BlockId, Block>,
    pub cfg: Cfg,
    /// A number that no register has gets `None`.
    pub classes: IndexVec<VReg, Option<RegClass>>,
    /// The virtual registers that any operand names. It is empty if the assembly has no virtual registers.
    pub named: FixedBitSet,
    /// Those among them that appear in the assembly's instructions.
    pub printed: FixedBitSet,
    /// What each register is a part of, if the decoder had to split the language's registers.
    pub parts: Option<Parts>,
    /// The declarations of the registers, if the language has its own names for them.
    pub declared: Option<Arc<Declarations>>,
    /// The registers that cannot be named everywhere in the function, or that no load or store can move.
    pub confined: FixedBitSet,
}

#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// The number in its label.
    pub number: u32,
    pub instrs: Vec<Instr>,
}

/// What a listing shows for one instruction.
#[derive(Clone, Debug, Default)]
pub(crate) struct Printed {
    pub label: Option<String>,
    /// The text may have any number of lines.
    pub text: String,
    /// The name of the operation, such as `ld.global.b32`.
    pub operation: String,
}

impl Printed {
    pub fn of_assembly(label: Option<String>, text: String) -> Self {
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['.', '/']));
        let mut words = lines.flat_map(str::split_whitespace);
        let mnemonic = words.find(|word| word.starts_with(|c: char| c.is_ascii_lowercase()));
        Self { label, operation: mnemonic.unwrap_or("undefined").to_owned(), text }
    }
}

impl Code {
    pub const ENTRY: BlockId = BlockId::new(0);

    /// Returns the same function with other instructions in its blocks. The edges and the registers stay.
    pub fn with_blocks(&self, blocks: IndexVec<BlockId, Block>) -> Self {
        Self {
            name: self.name.clone(),
            blocks,
            cfg: self.cfg.clone(),
            classes: self.classes.clone(),
            named: self.named.clone(),
            printed: self.printed.clone(),
            parts: self.parts.clone(),
            declared: self.declared.clone(),
            confined: self.confined.clone(),
        }
    }

    pub fn instr(&self, at: InstrId) -> &Instr {
        &self.blocks[at.block].instrs[at.index]
    }

    /// Returns every instruction in layout order, leaving out those for debugging.
    pub fn instrs(&self) -> impl Iterator<Item = &Instr> {
        self.blocks.iter().flat_map(|block| &block.instrs).filter(|instr| !instr.is_debug())
    }

    /// Returns the same instructions as [`Code::instrs`], each with the place where it stands now.
    pub fn placed_instrs(&self) -> impl Iterator<Item = (InstrId, &Instr)> {
        let all = self.blocks.iter_enumerated().flat_map(|(block, contents)| {
            contents.instrs.iter().enumerate().map(move |(index, instr)| (InstrId { block, index }, instr))
        });
        all.filter(|(_, instr)| !instr.is_debug())
    }

    /// Returns one more than the highest register number.
    pub fn register_bound(&self) -> usize {
        self.classes.len()
    }

    /// Returns an empty set with room for every register.
    pub fn register_set(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.register_bound())
    }

    /// Returns how many instructions write each register.
    pub fn definition_counts(&self) -> IndexVec<VReg, u32> {
        let mut counts = index_vec![0; self.register_bound()];
        for &register in self.instrs().flat_map(|instr| &instr.defs) {
            counts[register] += 1;
        }
        counts
    }

    /// Finds, for each register that only one instruction writes, that instruction.
    pub fn sole_definitions(&self) -> SoleDefinitions<'_> {
        let mut definitions = index_vec![None; self.register_bound()];
        let mut is_written = self.register_set();
        for instr in self.instrs() {
            for &register in &instr.defs {
                let was_written = is_written.put(register.index());
                definitions[register] = if was_written { None } else { Some(instr) };
            }
        }
        SoleDefinitions(definitions)
    }

    /// Returns whether a register can hold a value at the end of `block`. Only a part that no path writes cannot.
    pub fn may_hold_value(&self, block: BlockId, register: VReg) -> bool {
        self.parts.as_ref().is_none_or(|parts| parts.may_hold_value(block, register))
    }

    /// Returns the other half of a 16-bit part's word. The word is in use while either half is live.
    pub fn other_half(&self, register: VReg) -> Option<VReg> {
        self.parts.as_ref()?.other_half(register)
    }

    /// Returns the register itself, or for half a word the first half.
    pub fn word_of(&self, register: VReg) -> VReg {
        match self.other_half(register) {
            Some(other) => other.min(register),
            None => register,
        }
    }

    /// Returns the register's name in the function's own text.
    pub fn register_name(&self, register: VReg) -> String {
        match (&self.parts, &self.declared) {
            (Some(parts), _) => parts.name(register),
            (None, Some(declared)) => declared.name(register),
            (None, None) => register.to_string(),
        }
    }

    /// Returns a key that instructions have in common if they do the same, to whichever registers.
    pub fn operation_of(&self, instr: &Instr) -> String {
        let registers: Vec<String> = instr.registers().map(|register| self.register_name(register)).collect();
        // What follows in MIR is the place in the source.
        let text = instr.text.split("debug-location").next().unwrap_or_default();
        let words = text.split([' ', '\t', ',', ':', ';']).filter(|word| !registers.iter().any(|name| name == word));
        // To the nearest is how an instruction rounds if it does not say.
        words.collect::<String>().replace(".rn", "").replace("_rn", "")
    }

    /// Returns whether the register may stand in a vector operand beside any other of its class.
    pub fn can_be_in_vector(&self, register: VReg) -> bool {
        self.declared.as_ref().is_none_or(|declared| declared.can_be_in_vector(register))
    }

    /// Makes the error for a function that is far larger than any real one.
    pub fn beyond_limit(&self, limit: &str) -> Error {
        Error::input(format!("{} is beyond the limit: {limit}", Named(&self.name)))
    }
}

/// The one instruction that writes each register, for those that have exactly one.
pub(crate) struct SoleDefinitions<'a>(IndexVec<VReg, Option<&'a Instr>>);

impl<'a> SoleDefinitions<'a> {
    pub fn of(&self, register: VReg) -> Option<&'a Instr> {
        self.0[register]
    }

    /// Returns the number that a register always holds, if it is set to one that is not negative.
    pub fn constant(&self, register: VReg) -> Option<u64> {
        match self.of(register)?.op {
            Op::Copy(Term::Number(number)) => u64::try_from(number).ok(),
            _ => None,
        }
    }
}
