//! Splits live ranges: when registers run out, the value whose next use is furthest away leaves.
//!
//! This is Belady's rule, carried over to a control-flow graph as Braun and Hack do. Blocks are walked in reverse
//! postorder. A join keeps the values that all its predecessors kept. A loop's header keeps those needed soonest, and
//! every branch to it must supply them. A value that a back edge had to load for that purpose was better not kept, so
//! the walk is repeated without it. That also takes values that only pass through a loop out before the loop.

use std::collections::BTreeMap;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Policy;
use super::code::{Code, Gap, Step};
use super::next_use::{LOOP_EXIT, NextUses};
use crate::mir::{BlockId, VReg};

const MOST_WALKS: usize = 4;

#[derive(Default)]
pub(super) struct Splits {
    pub reloads: Vec<(Gap, VReg)>,
    /// The earliest gap, in the block where a value leaves its register, from which the register is not read again.
    pub evictions: Vec<(Gap, VReg)>,
}

#[derive(Clone, Copy)]
struct Resident {
    /// A step of the current block, counted on past its end.
    next_use: u64,
    /// The gap after its last use or definition in the current block.
    idle_from: usize,
    /// It has no defined value, so it takes no room.
    undefined: bool,
    /// Its slot is up to date, or can be made so outside the current loop.
    clean: bool,
}

/// The values in registers. Ordered, so that ties break the same way in every run.
type Residents = BTreeMap<VReg, Resident>;

pub(super) fn split(code: &Code<'_>, policy: Policy) -> Splits {
    let next_uses = NextUses::new(code);
    let mut deepest_definition: IndexVec<VReg, u32> = index_vec![0; code.function.register_bound()];
    for (at, instr) in code.function.instrs() {
        instr
            .defs()
            .for_each(|r| deepest_definition[r] = deepest_definition[r].max(code.analysis.loop_depth(at.block)));
    }
    let mut not_kept = FxHashSet::default();
    let mut splits = Splits::default();
    for _ in 0..MOST_WALKS {
        let mut walk = Walk {
            code,
            policy,
            next_uses: &next_uses,
            deepest_definition: &deepest_definition,
            not_kept: &not_kept,
            entries: index_vec![None; code.steps.len()],
            exits: index_vec![None; code.steps.len()],
            splits: Splits::default(),
        };
        code.analysis.cfg.order.iter().for_each(|&block| walk.block(block));
        let loaded_on_back_edges = walk.join_edges();
        splits = walk.splits;
        if loaded_on_back_edges.is_empty() {
            break;
        }
        not_kept.extend(loaded_on_back_edges);
    }
    splits
}

struct Walk<'a> {
    code: &'a Code<'a>,
    policy: Policy,
    next_uses: &'a NextUses,
    deepest_definition: &'a IndexVec<VReg, u32>,
    /// By loop header.
    not_kept: &'a FxHashSet<(BlockId, VReg)>,
    entries: IndexVec<BlockId, Option<Residents>>,
    exits: IndexVec<BlockId, Option<Residents>>,
    splits: Splits,
}

impl Walk<'_> {
    fn block(&mut self, block: BlockId) {
        let mut residents = self.entry(block);
        self.entries[block] = Some(residents.clone());
        let steps = &self.code.steps[block];
        let mut afterwards = self.next_uses_after_each_step(block);
        for (index, step) in steps.iter().enumerate() {
            let gap = Gap { block, step: index };
            for &register in &step.uses {
                residents.entry(register).or_insert_with(|| {
                    self.splits.reloads.push((gap, register));
                    Resident { next_use: index as u64, idle_from: index, undefined: false, clean: true }
                });
            }
            self.make_room(&mut residents, gap, 0, &step.uses);
            self.execute(&mut residents, gap, step, &afterwards.pop().unwrap_or_default());
        }
        self.exits[block] = Some(residents);
    }

    fn execute(&mut self, residents: &mut Residents, gap: Gap, step: &Step, next_uses: &[(VReg, u64)]) {
        let next_use = |register: VReg| next_uses.iter().find(|(other, _)| *other == register).map(|&(_, at)| at);
        for &register in &step.uses {
            match (next_use(register).filter(|_| !step.defs.contains(&register)), residents.get_mut(&register)) {
                // A store cannot follow a branch or enter a call sequence, so it goes in front of the last use.
                (Some(next_use), Some(resident)) => *resident = Resident { next_use, idle_from: gap.step, ..*resident },
                _ => drop(residents.remove(&register)),
            }
        }
        if let Some((_, callee_units)) = step.callee {
            self.make_room(residents, gap, callee_units, &[]);
        }
        for &register in &step.defs {
            let (next_use, undefined) = (next_use(register).unwrap_or(0), step.defines_nothing);
            residents.insert(register, Resident { next_use, idle_from: gap.step + 1, undefined, clean: false });
        }
        self.make_room(residents, gap, 0, &step.defs);
        for register in step.defs.iter().filter(|&&register| next_use(register).is_none()) {
            residents.remove(register);
        }
    }

    /// Last step first: the next use of each register that the step names and that is still live after it.
    fn next_uses_after_each_step(&self, block: BlockId) -> Vec<Vec<(VReg, u64)>> {
        let steps = &self.code.steps[block];
        let mut next = self.next_uses.on_exit(self.code, block);
        next.values_mut().for_each(|distance| *distance += steps.len() as u64);
        let after = |(index, step): (usize, &Step)| {
            let named = step.uses.iter().chain(&step.defs).filter_map(|r| Some((*r, *next.get(r)?))).collect();
            for register in &step.defs {
                next.remove(register);
            }
            next.extend(step.uses.iter().map(|&register| (register, index as u64)));
            named
        };
        steps.iter().enumerate().rev().map(after).collect()
    }

    /// What a value takes of its register file.
    fn size(&self, register: VReg, resident: &Resident) -> u32 {
        if resident.undefined { 0 } else { self.code.units(register) + u32::from(self.code.is_predicate(register)) }
    }

    /// Evicts until `spare` units are free, as far as anything but `needed` can go.
    fn make_room(&mut self, residents: &mut Residents, gap: Gap, spare: u32, needed: &[VReg]) {
        for (register, resident) in self.victims(residents, gap, spare, needed) {
            residents.remove(&register);
            self.splits.evictions.push((Gap { step: resident.idle_from, ..gap }, register));
        }
    }

    fn victims(&self, residents: &Residents, gap: Gap, spare: u32, needed: &[VReg]) -> Vec<(VReg, Resident)> {
        let mut victims = Vec::new();
        for (predicates, limit) in [(false, self.policy.units.saturating_sub(spare)), (true, self.policy.predicates)] {
            let file = || residents.iter().filter(move |&(&r, _)| self.code.is_predicate(r) == predicates);
            let mut excess = file().map(|(&r, resident)| self.size(r, resident)).sum::<u32>().saturating_sub(limit);
            if excess == 0 {
                continue;
            }
            let may_go = |&(r, resident): &(&VReg, &Resident)| {
                self.size(*r, resident) > 0 && !self.code.is_pinned(*r) && !needed.contains(r)
            };
            let mut candidates: Vec<_> = file().filter(may_go).collect();
            candidates.sort_by_key(|&(&register, resident)| self.worth_evicting(register, resident, gap));
            while let Some((&register, resident)) = candidates.pop().filter(|_| excess > 0) {
                excess = excess.saturating_sub(self.size(register, resident));
                victims.push((register, *resident));
            }
        }
        victims
    }

    /// Steps of relief per access: a value that needs no store costs half as much.
    fn worth_evicting(&self, register: VReg, resident: &Resident, gap: Gap) -> u64 {
        let invariant = self.deepest_definition[register] < self.code.analysis.loop_depth(gap.block);
        resident.next_use.saturating_sub(gap.step as u64) * if resident.clean || invariant { 2 } else { 1 }
    }

    fn entry(&self, block: BlockId) -> Residents {
        let predecessors = self.code.analysis.predecessors(block);
        let walked: Vec<&Residents> = predecessors.iter().filter_map(|&from| self.exits[from].as_ref()).collect();
        let is_header = self.code.analysis.loops.headed_by(block).is_some();
        let mut residents = Residents::new();
        for (register, next_use) in self.next_uses.on_entry(self.code, block) {
            let kept = || walked.iter().filter_map(|exit| exit.get(&register));
            let everywhere = kept().count() == walked.len();
            let stays = self.code.is_pinned(register) || self.code.analysis.class(register).is_none();
            let wanted = match is_header && !stays {
                true => (everywhere || next_use < LOOP_EXIT) && !self.not_kept.contains(&(block, register)),
                false => everywhere || stays,
            };
            if wanted || block.index() == 0 {
                // Around a loop, a value that enters undefined comes back defined.
                let undefined = everywhere && !is_header && kept().all(|resident| resident.undefined);
                let clean = !is_header && kept().all(|resident| resident.clean);
                residents.insert(register, Resident { next_use, idle_from: 0, undefined, clean });
            }
        }
        for (register, _) in self.victims(&residents, Gap { block, step: 0 }, 0, &[]) {
            residents.remove(&register);
        }
        residents
    }

    /// Makes each block's end agree with its successors' entries. Returns what back edges had to load, by header.
    fn join_edges(&mut self) -> Vec<(BlockId, VReg)> {
        let order: FxHashMap<BlockId, usize> = self.code.analysis.cfg.order.iter().copied().zip(0..).collect();
        let mut loaded_on_back_edges = Vec::new();
        for &block in &self.code.analysis.cfg.order {
            for &successor in self.code.analysis.successors(block) {
                let (Some(exit), Some(entry)) = (&self.exits[block], &self.entries[successor]) else { continue };
                for register in self.code.analysis.live_in(successor) {
                    match (exit.get(register), entry.contains_key(register)) {
                        (None, true) => {
                            self.splits.reloads.push((self.code.end_of(block), *register));
                            loaded_on_back_edges
                                .extend((order[&successor] <= order[&block]).then_some((successor, *register)));
                        }
                        (Some(resident), false) => {
                            self.splits.evictions.push((Gap { block, step: resident.idle_from }, *register))
                        }
                        _ => {}
                    }
                }
            }
        }
        loaded_on_back_edges
    }
}
