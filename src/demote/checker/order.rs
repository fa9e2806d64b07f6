//! Proves that a reordering changes no value and no side effect.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::rejection::{Reason, Rejection};
use super::sequence::{Sequence, asynchronous_registers};
use crate::code::{BlockId, Code, Instr, VReg};

/// All that a block's meaning depends on. Instructions go by their index in the original block.
struct Meaning {
    /// For each instruction, the one that wrote each of its inputs. `None` stands for the block's entry.
    writers: Vec<Vec<Option<usize>>>,
    last_writers: FxHashMap<VReg, usize>,
    /// The instructions that may not move, in the order in which they run.
    fixed: Vec<usize>,
}

impl Meaning {
    fn of(instrs: &[Instr], order: &[usize], may_move: impl Fn(&Instr) -> bool) -> Self {
        let mut writers = vec![Vec::new(); instrs.len()];
        let mut last_writers = FxHashMap::default();
        let mut fixed = Vec::new();
        let mut sequence = Sequence::default();
        for &index in order {
            let instr = &instrs[index];
            writers[index] = instr.uses.iter().map(|input| last_writers.get(input).copied()).collect();
            last_writers.extend(instr.defs.iter().map(|&result| (result, index)));
            if sequence.is_open() || !may_move(instr) {
                fixed.push(index);
            }
            sequence.pass(instr);
        }
        Self { writers, last_writers, fixed }
    }
}

/// Returns each block's instructions in their new order, leaving out those for debugging.
pub(super) fn check<'a>(
    original: &'a Code,
    orders: &IndexVec<BlockId, Vec<usize>>,
    in_kernel: bool,
) -> Result<IndexVec<BlockId, Vec<&'a Instr>>, Rejection> {
    let asynchronous = asynchronous_registers(original);
    let may_move = |instr: &Instr| {
        instr.is_movable(in_kernel) && !instr.registers().any(|register| asynchronous.contains(&register))
    };

    let mut reordered = IndexVec::new();
    for (id, block) in original.blocks.iter_enumerated() {
        let reject = |reason: Reason| Rejection::new(reason, format!("bb.{}", block.number));
        let given: Vec<usize> = (0..block.instrs.len()).collect();
        let order = &orders[id];
        let mut sorted = order.clone();
        sorted.sort_unstable();
        if sorted != given {
            return Err(reject(Reason::NotAPermutation));
        }

        if *order != given {
            let before = Meaning::of(&block.instrs, &given, may_move);
            let after = Meaning::of(&block.instrs, order, may_move);
            for (index, instr) in block.instrs.iter().enumerate() {
                if before.writers[index] != after.writers[index] {
                    return Err(Rejection::of(instr, Reason::ReadsOtherDefinition));
                }
            }
            if before.fixed != after.fixed {
                return Err(reject(Reason::EffectsReordered));
            }
            if before.last_writers != after.last_writers {
                return Err(reject(Reason::LeavesOtherDefinition));
            }
        }
        reordered.push(order.iter().map(|&index| &block.instrs[index]).filter(|instr| !instr.is_debug()).collect());
    }
    Ok(reordered)
}
