//! Finds the live registers of machine code, where most choices are guards and not branches.
//!
//! `Liveness` takes a guarded write for a read too, which suits virtual registers, since each holds one variable. A
//! physical register holds one value after another, and that rule would keep a dead one alive up to the next one's
//! guarded write. So here a register is live under a condition, which is a truth table over the seven predicates.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bitvec::array::BitArray;
use index_vec::{IndexVec, index_vec};

use crate::code::BlockId;

/// A set of general-purpose registers, of which there are 256.
pub(crate) type RegisterSet = BitArray<[u64; 4]>;

const PREDICATES: u8 = 7;

/// Bit `n` says whether it holds when the predicates have the values of the bits of `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Condition(u128);

impl Condition {
    pub const NEVER: Self = Self(0);
    pub const ALWAYS: Self = Self(u128::MAX);

    /// Returns the condition that a `predicate`, from 0 to 6, is true.
    pub fn of(predicate: u8) -> Self {
        // The table is runs of zeros and of ones in turn, each of this length.
        let run = 1 << predicate;
        Self((u128::MAX / ((1 << run) + 1)) << run)
    }

    pub fn negated(self) -> Self {
        Self(!self.0)
    }
}

/// What an instruction does to the registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effect {
    pub read: RegisterSet,
    pub written: RegisterSet,
    /// It may run under the first condition, and be passed over under the second.
    pub runs: Condition,
    pub is_skipped: Condition,
    /// The predicates that it may write, as bits.
    pub predicates: u8,
}

/// The instructions of a block, and the blocks that may follow it, each with the condition under which it may.
#[derive(Clone, Debug)]
pub(crate) struct GuardedBlock {
    pub instructions: Range<usize>,
    pub successors: Vec<(BlockId, Condition)>,
}

/// Returns the registers that are live before each instruction, and those that are live after it.
pub(crate) fn guarded_liveness(
    blocks: &IndexVec<BlockId, GuardedBlock>,
    effects: &[Effect],
) -> Vec<(RegisterSet, RegisterSet)> {
    let mut predecessors: IndexVec<BlockId, Vec<BlockId>> = index_vec![Vec::new(); blocks.len()];
    for (block, contents) in blocks.iter_enumerated() {
        for &(successor, _) in &contents.successors {
            predecessors[successor].push(block);
        }
    }

    let mut live = vec![(RegisterSet::ZERO, RegisterSet::ZERO); effects.len()];
    let mut on_entry: IndexVec<BlockId, Live> = index_vec![Live::default(); blocks.len()];
    // The last block comes first, since liveness flows backwards.
    let mut pending = BTreeSet::from_iter(blocks.indices());
    while let Some(block) = pending.pop_last() {
        let mut state = Live::default();
        for &(successor, condition) in &blocks[block].successors {
            state.add(&on_entry[successor], condition);
        }
        for index in blocks[block].instructions.clone().rev() {
            let after = state.registers();
            state.step_back(&effects[index]);
            live[index] = (state.registers(), after);
        }
        if state != on_entry[block] {
            on_entry[block] = state;
            pending.extend(&predecessors[block]);
        }
    }
    live
}

/// The registers that are live at one point. Few have a condition, so the others are kept as a set.
#[derive(Clone, Default, PartialEq, Eq)]
struct Live {
    always: RegisterSet,
    sometimes: BTreeMap<usize, u128>,
}

impl Live {
    fn registers(&self) -> RegisterSet {
        let mut registers = self.always;
        for &register in self.sometimes.keys() {
            registers.set(register, true);
        }
        registers
    }

    fn change(&mut self, register: usize, change: impl FnOnce(u128) -> u128) {
        let table = if self.always[register] { u128::MAX } else { self.sometimes.remove(&register).unwrap_or(0) };
        let table = change(table);
        self.always.set(register, table == u128::MAX);
        if table != 0 && table != u128::MAX {
            self.sometimes.insert(register, table);
        }
    }

    fn add(&mut self, other: &Self, condition: Condition) {
        let always = other.always.iter_ones().map(|register| (register, u128::MAX));
        for (register, more) in always.chain(other.sometimes.iter().map(|(&register, &table)| (register, table))) {
            self.change(register, |table| table | more & condition.0);
        }
    }

    fn step_back(&mut self, effect: &Effect) {
        // Before a predicate is written, either value may yet come of it.
        for predicate in (0..PREDICATES).filter(|predicate| effect.predicates >> predicate & 1 == 1) {
            let (is_true, distance) = (Condition::of(predicate).0, 1 << predicate);
            for register in Vec::from_iter(self.sometimes.keys().copied()) {
                self.change(register, |table| table | (table & is_true) >> distance | (table & !is_true) << distance);
            }
        }
        for register in effect.written.iter_ones() {
            self.change(register, |table| table & effect.is_skipped.0);
        }
        for register in effect.read.iter_ones() {
            self.change(register, |table| table | effect.runs.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGISTERS: usize = 4;
    /// The first and the last predicate are among them, since the table's runs are shortest and longest for those.
    const USED_PREDICATES: [u8; 3] = [0, 3, 6];

    fn holds(condition: Condition, values: u8) -> bool {
        condition.0 >> values & 1 == 1
    }

    fn random_function(rng: &mut fastrand::Rng) -> (IndexVec<BlockId, GuardedBlock>, Vec<Effect>) {
        let predicate = |rng: &mut fastrand::Rng| USED_PREDICATES[rng.usize(..USED_PREDICATES.len())];
        let guard = |rng: &mut fastrand::Rng| match rng.u8(..5) {
            0 => Condition::ALWAYS,
            1 | 2 => Condition::of(predicate(rng)),
            _ => Condition::of(predicate(rng)).negated(),
        };
        let registers = |rng: &mut fastrand::Rng| RegisterSet::new([1 << rng.usize(..=REGISTERS) >> 1, 0, 0, 0]);

        let count = rng.usize(1..6);
        let (mut blocks, mut effects) = (IndexVec::new(), Vec::new());
        for _ in 0..count {
            let start = effects.len();
            for _ in 0..rng.usize(1..5) {
                let (read, written, runs) = (registers(rng), registers(rng), guard(rng));
                let predicates = if rng.u8(..4) == 0 { 1 << predicate(rng) } else { 0 };
                effects.push(Effect { read, written, runs, is_skipped: runs.negated(), predicates });
            }
            let taken = guard(rng);
            let edges = [taken, taken.negated()].map(|condition| (BlockId::new(rng.usize(..count)), condition));
            blocks
                .push(GuardedBlock { instructions: start..effects.len(), successors: edges[..rng.usize(..3)].into() });
        }
        (blocks, effects)
    }

    /// Runs the code from `start` with all values of the predicates, until `register` is read or written.
    fn is_read(blocks: &IndexVec<BlockId, GuardedBlock>, effects: &[Effect], start: usize, register: usize) -> bool {
        let all = USED_PREDICATES.iter().fold(0, |bits, predicate| bits | 1 << predicate);
        let mut pending: Vec<(usize, u8)> =
            (0..=all).filter(|bits| bits & !all == 0).map(|bits| (start, bits)).collect();
        let mut seen = BTreeSet::new();
        while let Some((index, values)) = pending.pop() {
            let effect = &effects[index];
            let runs = holds(effect.runs, values);
            if runs && effect.read[register] {
                return true;
            }
            if (runs && effect.written[register]) || !seen.insert((index, values)) {
                continue;
            }
            let block = blocks.iter().find(|block| block.instructions.contains(&index)).unwrap();
            for values in [values, values ^ effect.predicates] {
                if index + 1 < block.instructions.end {
                    pending.push((index + 1, values));
                    continue;
                }
                let taken = block.successors.iter().filter(|(_, condition)| holds(*condition, values));
                pending.extend(taken.map(|&(next, _)| (blocks[next].instructions.start, values)));
            }
        }
        false
    }

    #[test]
    fn a_predicates_table_has_the_rows_in_which_it_is_true() {
        for predicate in 0..PREDICATES {
            assert!((0..128).all(|values| holds(Condition::of(predicate), values) == (values >> predicate & 1 == 1)));
        }
    }

    #[test]
    fn a_register_is_live_if_some_run_reads_it() {
        for seed in 0..500 {
            let (blocks, effects) = random_function(&mut fastrand::Rng::with_seed(seed));
            for (index, (before, _)) in guarded_liveness(&blocks, &effects).into_iter().enumerate() {
                for register in 0..REGISTERS {
                    assert_eq!(before[register], is_read(&blocks, &effects, index, register), "seed {seed}");
                }
            }
        }
    }
}
