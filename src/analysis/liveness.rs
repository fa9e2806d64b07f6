//! Finds the registers that are live at the boundaries of blocks.
//!
//! Each register is followed back from its uses until a definition stops it. That costs the sum of the live sets'
//! sizes, where a bit set per block would cost blocks times registers.

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};

use crate::Error;
use crate::code::{BlockId, Code, Instr, Op, VReg};

/// This allows 5,000 registers that are live through each of 20,000 blocks, which takes a gigabyte.
const MOST_ENTRIES: usize = 100_000_000;

/// Each block's live sets, in the order of the registers' numbers.
#[derive(Clone, Debug)]
pub(crate) struct Liveness {
    pub live_in: IndexVec<BlockId, Vec<VReg>>,
    pub live_out: IndexVec<BlockId, Vec<VReg>>,
}

/// What a block does with a register. Definitions sort first, since they must be known before a use is followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Defines,
    UsesOnEntry,
    FeedsPhi,
}

impl Liveness {
    pub fn new(code: &Code) -> Result<Self, Error> {
        let blocks = code.blocks.len();
        let mut live_in: IndexVec<BlockId, Vec<VReg>> = index_vec![Vec::new(); blocks];
        let mut live_out: IndexVec<BlockId, Vec<VReg>> = index_vec![Vec::new(); blocks];
        // Registers are followed one after another, so each block need only remember the latest that it defines.
        let mut defined: IndexVec<BlockId, Option<VReg>> = index_vec![None; blocks];
        let mut live_at_end_of = Vec::new();
        let mut entries = 0;

        for (register, role, block) in roles(code) {
            match role {
                Role::Defines => defined[block] = Some(register),
                Role::FeedsPhi => live_at_end_of.push(block),
                Role::UsesOnEntry => {
                    if add(&mut live_in[block], register) {
                        live_at_end_of.extend(&code.cfg.predecessors[block]);
                    }
                }
            }

            while let Some(block) = live_at_end_of.pop() {
                if !code.may_hold_value(block, register) || !add(&mut live_out[block], register) {
                    continue;
                }
                if defined[block] == Some(register) || !add(&mut live_in[block], register) {
                    continue;
                }
                entries += 1;
                if entries > MOST_ENTRIES {
                    return Err(code.beyond_limit(&format!("its blocks' live sets have over {MOST_ENTRIES} entries")));
                }
                live_at_end_of.extend(&code.cfg.predecessors[block]);
            }
        }
        Ok(Self { live_in, live_out })
    }
}

/// Adds a register to a set, and returns whether it is new. Registers come in order, so only the last can be the same.
fn add(set: &mut Vec<VReg>, register: VReg) -> bool {
    if set.last() == Some(&register) {
        return false;
    }
    set.push(register);
    true
}

/// Returns what each block does with each register that crosses blocks, sorted by register.
fn roles(code: &Code) -> Vec<(VReg, Role, BlockId)> {
    let mut roles = Vec::new();
    let mut last_defined_in: IndexVec<VReg, Option<BlockId>> = index_vec![None; code.register_bound()];
    for (at, instr) in code.placed_instrs() {
        if let Op::Phi(inputs) = &instr.op {
            roles.extend(inputs.iter().map(|&(input, from)| (input, Role::FeedsPhi, from)));
        } else {
            for &register in &instr.uses {
                if last_defined_in[register] != Some(at.block) {
                    roles.push((register, Role::UsesOnEntry, at.block));
                }
            }
        }
        for &register in &instr.defs {
            if last_defined_in[register] != Some(at.block) {
                last_defined_in[register] = Some(at.block);
                roles.push((register, Role::Defines, at.block));
            }
        }
    }

    // Most registers live and die in one block, and sorting them would be most of the work.
    let mut crosses_blocks = code.register_set();
    let uses = roles.iter().filter(|(_, role, _)| *role != Role::Defines);
    crosses_blocks.extend(uses.map(|(register, ..)| register.index()));
    roles.retain(|(register, ..)| crosses_blocks.contains(register.index()));
    roles.sort_unstable();
    roles
}

/// The registers that are live at one point, for walking a block backwards.
pub(crate) struct LiveSet(FixedBitSet);

impl LiveSet {
    pub fn new(code: &Code) -> Self {
        Self(code.register_set())
    }

    pub fn reset(&mut self, registers: &[VReg]) {
        self.0.clear();
        self.0.extend(registers.iter().map(|register| register.index()));
    }

    /// Makes a register live, and returns whether it was dead before.
    pub fn insert(&mut self, register: VReg) -> bool {
        !self.0.put(register.index())
    }

    /// Makes a register dead, and returns whether it was live before.
    pub fn remove(&mut self, register: VReg) -> bool {
        let was_live = self.contains(register);
        self.0.remove(register.index());
        was_live
    }

    pub fn contains(&self, register: VReg) -> bool {
        self.0.contains(register.index())
    }

    /// Moves from after `instr` to before it.
    pub fn step_back(&mut self, instr: &Instr) {
        for register in &instr.defs {
            self.0.remove(register.index());
        }
        if !instr.is_phi() {
            self.0.extend(instr.uses.iter().map(|register| register.index()));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = VReg> + '_ {
        self.0.ones().map(VReg::new)
    }
}
