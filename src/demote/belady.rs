//! Splits live ranges: when registers run out, it evicts the value whose next use is furthest away.
//!
//! This is Belady's rule, carried over to a control-flow graph as Braun and Hack do. Blocks are walked in reverse
//! postorder, with the set of values that are in registers, the *residents*.
//!
//! - **At a step,** its inputs are reloaded unless they are resident. Then residents are evicted until the step fits. A
//!   value that needs no spill, because its slot is up to date, counts as twice as far away.
//! - **At a join,** the values that all predecessors kept stay resident.
//! - **At a loop's header,** those that are needed soonest are resident, and every branch to it must supply them. A
//!   value that a back edge had to reload for that purpose was better not kept, so the walk is repeated without it. That
//!   also evicts values that only pass through a loop before the loop. After the first few walks no other value may take
//!   its place, so that the walks end with no reload in a latch.
//! - **Outside the slab's window,** if it has one, every value is resident.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use index_vec::{IndexVec, index_vec};
use log::{debug, trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::job::Policy;
use super::next_use::{LOOP_EXIT, NextUses};
use super::steps::{Gap, Room, Step, Steps};
use crate::code::{BlockId, Code, VReg};

/// A value that ptxas has spilled is still kept for a use within this many steps.
const NEAR_USE: u64 = 24;
const MOST_WALKS: usize = 8;
/// From this walk on, a header only loses residents.
const FIRST_SHRINKING_WALK: usize = 3;

#[derive(Default)]
pub(super) struct Splits {
    pub reloads: Vec<(Gap, VReg)>,
    /// An eviction is at the earliest gap of its block from which the value's register is not read again.
    pub evictions: Vec<(Gap, VReg)>,
    pub room: Room,
}

pub(super) fn split(steps: &Steps<'_>, policy: Policy) -> Splits {
    let next_uses = NextUses::new(steps);
    let deepest_definition = deepest_definitions(steps);
    let mut not_kept = FxHashSet::default();
    let mut splits = Splits::default();

    for number in 1..=MOST_WALKS {
        trace!("{}: walk {number} starts", steps.code.name);
        let mut walk = Walk {
            steps,
            policy,
            next_uses: &next_uses,
            deepest_definition: &deepest_definition,
            not_kept: &not_kept,
            entries: index_vec![None; steps.blocks.len()],
            exits: index_vec![None; steps.blocks.len()],
            splits: Splits { room: Room(index_vec![Vec::new(); steps.blocks.len()]), ..Splits::default() },
        };
        for &block in &steps.code.cfg.order {
            walk.walk_block(block);
        }
        let reloaded_on_back_edges = walk.join_edges();
        let left_out = if number + 1 >= FIRST_SHRINKING_WALK { walk.left_out_at_headers() } else { Vec::new() };
        splits = walk.splits;
        if reloaded_on_back_edges.is_empty() || number == MOST_WALKS {
            trace!("{}: walk {number} is the one that counts", steps.code.name);
            break;
        }
        for (header, register) in &reloaded_on_back_edges {
            trace!("{} will not keep {register}, which a back edge had to reload", steps.describe_block(*header));
        }
        not_kept.extend(reloaded_on_back_edges);
        not_kept.extend(left_out);
    }

    for (gap, register) in &splits.evictions {
        debug!("{}: {register} is idle from here, and is evicted", steps.describe(*gap));
    }
    splits
}

/// Returns the depth of the deepest loop that writes each register.
fn deepest_definitions(steps: &Steps<'_>) -> IndexVec<VReg, u32> {
    let mut deepest = index_vec![0; steps.code.register_bound()];
    for (at, instr) in steps.code.placed_instrs() {
        for &result in &instr.defs {
            deepest[result] = steps.analysis.loop_depth(at.block).max(deepest[result]);
        }
    }
    deepest
}

/// A value that is in a register.
#[derive(Clone, Copy)]
struct Resident {
    /// The step of the current block that reads it next, counted on past the block's end.
    next_use: u64,
    /// The gap after its last use or definition in the current block.
    idle_from: usize,
    /// It has no defined value, so it takes no room.
    is_undefined: bool,
    /// Its slot is up to date.
    is_clean: bool,
}

/// The map is ordered, so that ties break the same way in every run.
type Residents = BTreeMap<VReg, Resident>;

/// Predicates and the other values run out apart.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RegisterFile {
    General,
    Predicates,
}

/// One walk over all blocks.
struct Walk<'a> {
    steps: &'a Steps<'a>,
    policy: Policy,
    next_uses: &'a NextUses<'a>,
    deepest_definition: &'a IndexVec<VReg, u32>,
    /// The values that each loop header must not keep, as earlier walks have found.
    not_kept: &'a FxHashSet<(BlockId, VReg)>,
    /// The residents at the top and at the end of each block that has been walked.
    entries: IndexVec<BlockId, Option<Residents>>,
    exits: IndexVec<BlockId, Option<Residents>>,
    splits: Splits,
}

impl Walk<'_> {
    fn walk_block(&mut self, block: BlockId) {
        let mut residents = self.residents_on_entry(block);
        self.entries[block] = Some(residents.clone());

        let next_uses = self.next_uses.after_each_step(block);
        // Only a window calls for the next use of the values that are not resident.
        let mut live = BTreeMap::new();
        if self.steps.open.is_some() {
            live.extend(self.next_uses.on_entry(block));
        }
        for (index, step) in self.steps.blocks[block].iter().enumerate() {
            let gap = Gap { block, step: index };
            if self.steps.open.is_some() {
                self.keep_to_window(&mut residents, gap, &live);
                for register in step.uses.iter().chain(&step.defs) {
                    live.remove(register);
                }
                live.extend(next_uses[index].iter().copied());
            }
            self.reload_inputs(&mut residents, gap, step);
            self.make_room(&mut residents, gap, 0, &step.uses);
            let taken = self.taken(RegisterFile::General, &residents);
            self.splits.room.0[block].push(taken);
            self.execute(&mut residents, gap, step, &next_uses[index]);
            for &(register, next_use) in &next_uses[index] {
                if self.is_let_go(register, next_use - index as u64)
                    && self.may_evict_at(gap)
                    && let Some(resident) = residents.remove(&register)
                {
                    self.evict(block, register, resident);
                }
            }
        }
        self.keep_to_window(&mut residents, Gap { block, step: self.steps.blocks[block].len() }, &BTreeMap::new());
        self.exits[block] = Some(residents);
    }

    fn may_evict_at(&self, gap: Gap) -> bool {
        self.steps.is_open(gap) && self.steps.is_open(Gap { step: gap.step + 1, ..gap })
    }

    /// Keeps spills behind the place where the window opens, and reloads all that is `live` before it closes.
    fn keep_to_window(&mut self, residents: &mut Residents, gap: Gap, live: &BTreeMap<VReg, u64>) {
        if !self.steps.is_open(gap) {
            return;
        }
        if gap.step > 0 && !self.steps.is_open(Gap { step: gap.step - 1, ..gap }) {
            for resident in residents.values_mut() {
                resident.idle_from = gap.step;
            }
        }
        if !self.may_evict_at(gap) {
            for (&register, &next_use) in live {
                if let Entry::Vacant(entry) = residents.entry(register) {
                    entry.insert(Resident { next_use, idle_from: gap.step, is_undefined: false, is_clean: true });
                    self.splits.reloads.push((gap, register));
                }
            }
        }
    }

    /// Returns whether a value is evicted even where there seems to be room, because ptxas has found none for it.
    fn is_let_go(&self, register: VReg, distance: u64) -> bool {
        let near = if self.policy.is_users_choice { 1 } else { NEAR_USE };
        distance > near && self.steps.spilled.contains(register.index()) && !self.steps.is_pinned(register)
    }

    fn reload_inputs(&mut self, residents: &mut Residents, gap: Gap, step: &Step) {
        let reloaded = Resident { next_use: gap.step as u64, idle_from: gap.step, is_undefined: false, is_clean: true };
        for &register in &step.uses {
            if residents.contains_key(&register) {
                continue;
            }
            residents.insert(register, reloaded);
            self.splits.reloads.push((gap, register));
        }
    }

    /// Frees the inputs that die in a step, and makes room for its callee and its results.
    fn execute(&mut self, residents: &mut Residents, gap: Gap, step: &Step, next_uses: &[(VReg, u64)]) {
        let next_use = |register: VReg| next_uses.iter().find(|(other, _)| *other == register).map(|&(_, at)| at);

        for &input in &step.uses {
            if !step.defs.contains(&input)
                && let Some(next_use) = next_use(input)
                && let Some(resident) = residents.get_mut(&input)
            {
                resident.next_use = next_use;
                // A spill cannot follow a branch or enter a call sequence, so it goes in front of the last use.
                resident.idle_from = gap.step;
            } else {
                residents.remove(&input);
            }
        }

        if let Some((_, callee_units)) = step.callee {
            self.make_room(residents, gap, callee_units, &[]);
            self.note_taken(gap, self.taken(RegisterFile::General, residents) + callee_units);
        }

        for &result in &step.defs {
            let resident = Resident {
                next_use: next_use(result).unwrap_or(0),
                idle_from: gap.step + 1,
                is_undefined: step.defines_nothing,
                is_clean: false,
            };
            residents.insert(result, resident);
        }
        self.make_room(residents, gap, 0, &step.defs);
        self.note_taken(gap, self.taken(RegisterFile::General, residents));

        // A result that nothing reads needed its register only for this step.
        for &result in &step.defs {
            if next_use(result).is_none() {
                residents.remove(&result);
            }
        }
    }

    /// Evicts until `spare` units are free, as far as anything but `needed` can go.
    fn make_room(&mut self, residents: &mut Residents, gap: Gap, spare: u32, needed: &[VReg]) {
        if !self.may_evict_at(gap) {
            return;
        }
        for (register, resident) in self.victims(residents, gap, spare, needed) {
            residents.remove(&register);
            self.evict(gap.block, register, resident);
        }
    }

    fn evict(&mut self, block: BlockId, register: VReg, resident: Resident) {
        self.splits.evictions.push((Gap { block, step: resident.idle_from }, register));
        let units = self.size(RegisterFile::General, register, &resident);
        self.splits.room.free(block, resident.idle_from + 1..usize::MAX, units);
    }

    fn taken(&self, file: RegisterFile, residents: &Residents) -> u32 {
        residents.iter().map(|(&register, resident)| self.size(file, register, resident)).sum()
    }

    fn note_taken(&mut self, gap: Gap, units: u32) {
        let most = &mut self.splits.room.0[gap.block][gap.step];
        *most = units.max(*most);
    }

    /// Returns the values that are live at each loop's header and not resident there.
    fn left_out_at_headers(&self) -> Vec<(BlockId, VReg)> {
        let analysis = self.steps.analysis;
        let mut left_out = Vec::new();
        for (block, entry) in self.entries.iter_enumerated() {
            if let Some(entry) = entry
                && analysis.loops.headed_by(block).is_some()
            {
                let absent = analysis.live_in(block).iter().filter(|register| !entry.contains_key(register));
                left_out.extend(absent.map(|&register| (block, register)));
            }
        }
        left_out
    }

    /// Chooses the residents to evict: from each file that is over its limit, those that are most worth it.
    fn victims(&self, residents: &Residents, gap: Gap, spare: u32, needed: &[VReg]) -> Vec<(VReg, Resident)> {
        let limits = [
            (RegisterFile::General, self.policy.units.saturating_sub(spare)),
            (RegisterFile::Predicates, self.policy.predicates),
        ];
        let mut victims = Vec::new();
        for (file, limit) in limits {
            let mut taken = self.taken(file, residents);
            if taken <= limit {
                continue;
            }

            let mut candidates = Vec::new();
            for (&register, resident) in residents {
                if self.size(file, register, resident) > 0
                    && !self.steps.is_pinned(register)
                    && !needed.contains(&register)
                {
                    candidates.push((self.worth_evicting(register, resident, gap), register));
                }
            }
            // On a tie, the register with the higher number goes.
            candidates.sort_unstable();

            while taken > limit
                && let Some((worth, register)) = candidates.pop()
            {
                trace!(
                    "{}: {taken} are live and {limit} fit; {register} goes, since it is idle from step {}, is next used \
                     in {} steps and scores {worth}, where the runner-up scores {}",
                    self.steps.describe(gap),
                    residents[&register].idle_from,
                    residents[&register].next_use.saturating_sub(gap.step as u64),
                    candidates.last().map_or(0, |&(worth, _)| worth),
                );
                taken -= self.size(file, register, &residents[&register]);
                victims.push((register, residents[&register]));
            }
        }
        victims
    }

    /// Returns what a value takes of a register file.
    fn size(&self, file: RegisterFile, register: VReg, resident: &Resident) -> u32 {
        match file {
            _ if resident.is_undefined => 0,
            RegisterFile::General => self.steps.units(register),
            RegisterFile::Predicates if self.steps.is_predicate(register) => 1,
            RegisterFile::Predicates => 0,
        }
    }

    /// Scores a value by the steps of relief per access. One that needs a reload but no spill costs half as much.
    fn worth_evicting(&self, register: VReg, resident: &Resident, gap: Gap) -> u64 {
        if self.steps.steering.contains(register.index()) {
            return 0;
        }
        let distance = resident.next_use.saturating_sub(gap.step as u64);
        // A value that is only written outside this loop can be spilled there.
        let is_invariant = self.deepest_definition[register] < self.steps.analysis.loop_depth(gap.block);
        if resident.is_clean || is_invariant { 2 * distance } else { distance }
    }

    fn residents_on_entry(&self, block: BlockId) -> Residents {
        let analysis = self.steps.analysis;
        let exits: Vec<&Residents> =
            analysis.predecessors(block).iter().filter_map(|&from| self.exits[from].as_ref()).collect();
        let is_header = analysis.loops.headed_by(block).is_some();
        let ends_open = |&from: &BlockId| self.steps.is_open(self.steps.end_of(from));
        let is_open = self.steps.is_open(Gap { block, step: 0 }) && analysis.predecessors(block).iter().all(ends_open);

        let mut residents = Residents::new();
        for (register, next_use) in self.next_uses.on_entry(block) {
            let kept = || exits.iter().filter_map(|exit| exit.get(&register));
            let is_kept_everywhere = kept().count() == exits.len();
            let never_leaves = self.steps.is_pinned(register) || analysis.class(register).is_none();
            let is_resident = if never_leaves || block == Code::ENTRY || !is_open {
                true
            } else if self.is_let_go(register, if is_header { u64::MAX } else { next_use }) {
                false
            } else if is_header {
                let is_used_in_loop = next_use < LOOP_EXIT;
                (is_kept_everywhere || is_used_in_loop) && !self.not_kept.contains(&(block, register))
            } else {
                is_kept_everywhere
            };

            if is_resident {
                // Around a loop, a value that enters undefined or clean may come back neither.
                let is_undefined = !is_header && is_kept_everywhere && kept().all(|resident| resident.is_undefined);
                let is_clean = !is_header && kept().all(|resident| resident.is_clean);
                residents.insert(register, Resident { next_use, idle_from: 0, is_undefined, is_clean });
            }
        }

        // What does not fit is evicted by the predecessors, when the edges are joined.
        if is_open {
            for (register, _) in self.victims(&residents, Gap { block, step: 0 }, 0, &[]) {
                residents.remove(&register);
            }
        }
        residents
    }

    /// Makes each block's end agree with its successors' entries. Returns what back edges had to reload, by header.
    fn join_edges(&mut self) -> Vec<(BlockId, VReg)> {
        let cfg = &self.steps.code.cfg;
        let rank: FxHashMap<BlockId, usize> = cfg.order.iter().copied().zip(0..).collect();
        let mut reloaded_on_back_edges = Vec::new();
        for &block in &cfg.order {
            for &successor in &cfg.successors[block] {
                let (Some(exit), Some(entry)) = (&self.exits[block], &self.entries[successor]) else { continue };
                for &register in self.steps.analysis.live_in(successor) {
                    match (exit.get(&register), entry.get(&register)) {
                        (None, Some(_)) => {
                            self.splits.reloads.push((self.steps.end_of(block), register));
                            if rank[&successor] <= rank[&block] {
                                reloaded_on_back_edges.push((successor, register));
                            }
                        }
                        (Some(resident), None) => {
                            trace!("{}: a successor does not keep {register}", self.steps.describe_block(block));
                            self.splits.evictions.push((Gap { block, step: resident.idle_from }, register));
                        }
                        (None, None) | (Some(_), Some(_)) => {}
                    }
                }
            }
        }
        reloaded_on_back_edges
    }
}
