//! Live sets at block boundaries.
//!
//! Each register is followed back from its uses until a definition stops it. That costs the sum of the live sets'
//! sizes, where a bit set per block would cost blocks times registers.

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};

use super::{Cfg, beyond_limit};
use crate::Error;
use crate::mir::{BlockId, Function, Instr, VReg};

/// 5,000 registers that are live through each of 20,000 blocks, which takes a gigabyte.
const MOST_ENTRIES: usize = 100_000_000;

#[derive(Clone, Debug)]
pub(crate) struct Liveness {
    pub live_in: IndexVec<BlockId, Vec<VReg>>,
    pub live_out: IndexVec<BlockId, Vec<VReg>>,
}

/// What a block does with a register. Definitions sort first: they must be known before a use is followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Defines,
    UsesOnEntry,
    FeedsPhi,
}

impl Liveness {
    /// A register is not followed back into a block at whose end it cannot hold a value.
    pub fn new(function: &Function, cfg: &Cfg, may_hold_value: impl Fn(BlockId, VReg) -> bool) -> Result<Self, Error> {
        let too_many = || beyond_limit(function, format!("its blocks' live sets have over {MOST_ENTRIES} entries"));
        let empty: IndexVec<BlockId, Vec<VReg>> = index_vec![Vec::new(); function.blocks().len()];
        let (mut live_in, mut live_out) = (empty.clone(), empty);
        let mut defines: IndexVec<BlockId, Option<VReg>> = index_vec![None; live_in.len()];
        // Registers come in order, so a set's last element tells whether the current one is in it.
        let add = |set: &mut Vec<VReg>, register| (set.last() != Some(&register)).then(|| set.push(register)).is_some();

        let (mut ends, mut entries) = (Vec::new(), 0);
        for (register, role, block) in roles(function) {
            match role {
                Role::Defines => defines[block] = Some(register),
                Role::UsesOnEntry if add(&mut live_in[block], register) => ends.extend(&cfg.predecessors[block]),
                Role::UsesOnEntry => {}
                Role::FeedsPhi => ends.push(block),
            }
            while let Some(block) = ends.pop() {
                let passes_through = may_hold_value(block, register)
                    && add(&mut live_out[block], register)
                    && defines[block] != Some(register);
                if passes_through && add(&mut live_in[block], register) {
                    entries = Some(entries + 1).filter(|&entries| entries <= MOST_ENTRIES).ok_or_else(too_many)?;
                    ends.extend(&cfg.predecessors[block]);
                }
            }
        }
        Ok(Self { live_in, live_out })
    }
}

fn roles(function: &Function) -> Vec<(VReg, Role, BlockId)> {
    let mut roles = Vec::new();
    let mut last_defined_in: IndexVec<VReg, Option<BlockId>> = index_vec![None; function.register_bound()];
    for (at, instr) in function.instrs() {
        if instr.is_phi() {
            roles
                .extend(instr.phi_inputs().map(|(input, from)| (input, Role::FeedsPhi, function.block_numbered(from))));
        } else {
            let exposed = instr.uses().filter(|&register| last_defined_in[register] != Some(at.block));
            roles.extend(exposed.map(|register| (register, Role::UsesOnEntry, at.block)));
        }
        for register in instr.defs() {
            if last_defined_in[register].replace(at.block) != Some(at.block) {
                roles.push((register, Role::Defines, at.block));
            }
        }
    }
    roles.sort_unstable();
    roles
}

/// The registers live at one point, for walking a block backwards.
pub(crate) struct LiveSet(FixedBitSet);

impl LiveSet {
    pub fn new(function: &Function) -> Self {
        Self(FixedBitSet::with_capacity(function.register_bound()))
    }

    pub fn reset(&mut self, registers: &[VReg]) {
        self.0.clear();
        self.0.extend(registers.iter().map(|register| register.index()));
    }

    /// Returns whether it was not live before.
    pub fn insert(&mut self, register: VReg) -> bool {
        !self.0.put(register.index())
    }

    /// Returns whether it was live before.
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
        instr.defs().for_each(|register| self.0.remove(register.index()));
        if !instr.is_phi() {
            self.0.extend(instr.uses().map(VReg::index));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = VReg> + '_ {
        self.0.ones().map(VReg::new)
    }
}
