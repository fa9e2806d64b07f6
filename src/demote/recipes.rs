//! Chooses the values to rematerialise, and how.
//!
//! A value's recipe is its defining instruction, with as many of the instructions behind that as it takes to arrive at
//! leaves: constants, parameters, special registers, or values that are live anyway. A value with one use is thereby
//! sunk to it. Only registers with one definition, which dominates their uses, take part: nothing can then change a
//! leaf between the original and the copy.
//!
//! A point is crowded if the pressure there is over the policy's. A value gets a recipe if that frees more registers at
//! crowded points than it takes to keep the recipe's leaves live there.

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};
use log::debug;
use rustc_hash::FxHashMap;

use super::job::Policy;
use super::steps::Steps;
use crate::analysis::LiveSet;
use crate::code::{Code, InstrId, VReg};
use crate::target::RegClass;

/// Liveness is compared at no more than this many points, which keeps the choice linear in the function's size.
const MOST_POINTS: usize = 512;
const LONGEST_RECIPE: usize = 12;

pub(super) struct Recipe {
    /// The instructions to run, in order.
    pub instrs: Vec<InstrId>,
    /// The registers that they read and do not write.
    leaves: Vec<VReg>,
}

pub(super) type Recipes = FxHashMap<VReg, Recipe>;

pub(super) fn choose(steps: &Steps<'_>, policy: Policy, in_kernel: bool) -> Recipes {
    let mut chooser = Chooser {
        steps,
        policy,
        definitions: repeatable_definitions(steps, in_kernel),
        crowded: crowded_points(steps, policy),
        chosen: Recipes::default(),
    };

    let mut candidates = Vec::new();
    for step in steps.code.cfg.order.iter().flat_map(|&block| &steps.blocks[block]) {
        for &register in &step.defs {
            if chooser.definitions[register].is_some() && chooser.crowded.contains_key(&register) {
                candidates.push(register);
            }
        }
    }

    // A leaf that dozens of addresses share is worth keeping live for them, though for no single one.
    let mut sharers: FxHashMap<VReg, u32> = FxHashMap::default();
    for &register in &candidates {
        for leaf in chooser.recipes_for(register).into_iter().flat_map(|recipe| recipe.leaves) {
            *sharers.entry(leaf).or_default() += 1;
        }
    }

    for register in candidates {
        chooser.consider(register, &sharers);
    }
    chooser.chosen
}

/// The one instruction that writes a register, and what it costs to run it again.
#[derive(Clone, Copy)]
struct Definition {
    at: InstrId,
    cost: u32,
}

struct Chooser<'a> {
    steps: &'a Steps<'a>,
    policy: Policy,
    definitions: IndexVec<VReg, Option<Definition>>,
    /// The crowded points at which each register is live, as the choices so far leave it.
    crowded: FxHashMap<VReg, FixedBitSet>,
    chosen: Recipes,
}

impl Chooser<'_> {
    /// Gives a register its best recipe, if any gains.
    fn consider(&mut self, register: VReg, sharers: &FxHashMap<VReg, u32>) {
        let points = self.crowded[&register].clone();
        let freed = self.weight(register) * points.count_ones(..) as f64;

        let mut best = None;
        let mut best_gain = 0.0;
        for recipe in self.recipes_for(register) {
            let mut taken = 0.0;
            for &leaf in &recipe.leaves {
                let sharers = sharers.get(&leaf).copied().unwrap_or(1);
                taken += self.weight(leaf) * self.uncovered(leaf, &points) as f64 / f64::from(sharers);
            }
            if freed - taken > best_gain {
                best_gain = freed - taken;
                best = Some(recipe);
            }
        }

        let Some(recipe) = best else { return };
        debug!(
            "{}: rematerialise {register} from {:?}, by a recipe of length {}",
            self.steps.code.name,
            recipe.leaves.iter().map(VReg::to_string).collect::<Vec<_>>(),
            recipe.instrs.len()
        );
        for &leaf in &recipe.leaves {
            self.crowded.entry(leaf).or_default().union_with(&points);
        }
        self.chosen.insert(register, recipe);
    }

    /// A predicate is not worth a register, but it is worth an instruction when its inputs are there.
    fn weight(&self, register: VReg) -> f64 {
        if self.steps.is_predicate(register) { 0.25 } else { self.steps.units(register).into() }
    }

    /// Counts those of `points` at which `leaf` is not live yet.
    fn uncovered(&self, leaf: VReg, points: &FixedBitSet) -> usize {
        self.crowded.get(&leaf).map_or(points.count_ones(..), |live| points.difference_count(live))
    }

    /// Returns the recipes that the policy can afford, each going further back than the one before.
    fn recipes_for(&self, register: VReg) -> Vec<Recipe> {
        let mut recipes = Vec::new();
        let mut instrs = Vec::new();
        let mut leaves = vec![register];
        let mut cost = 0;

        let mut to_expand = Some(register);
        while let Some(definition) = to_expand.and_then(|leaf| self.definitions[leaf]) {
            cost += definition.cost;
            if cost > self.policy.recompute || instrs.len() == LONGEST_RECIPE {
                break;
            }
            instrs.push(definition.at);
            leaves.extend(&self.steps.code.instr(definition.at).uses);
            leaves.sort_unstable();
            leaves.dedup();
            leaves.retain(|&leaf| self.definitions[leaf].is_none_or(|definition| !instrs.contains(&definition.at)));

            // A leaf that is itself rematerialised is live nowhere, so the recipe cannot end at it.
            to_expand = leaves.iter().copied().find(|leaf| self.chosen.contains_key(leaf));
            if to_expand.is_none() {
                let mut ordered = Vec::new();
                self.add_after_inputs(register, &instrs, &mut ordered);
                recipes.push(Recipe { instrs: ordered, leaves: leaves.clone() });
                to_expand = self.dearest_leaf(&leaves, &self.crowded[&register]);
            }
        }
        recipes
    }

    /// Returns the leaf that would have to be kept live at the most points, among those that can be computed again.
    fn dearest_leaf(&self, leaves: &[VReg], points: &FixedBitSet) -> Option<VReg> {
        let repeatable = leaves.iter().copied().filter(|&leaf| self.definitions[leaf].is_some());
        let (uncovered, leaf) = repeatable.map(|leaf| (self.uncovered(leaf, points), leaf)).max()?;
        if uncovered > 0 { Some(leaf) } else { None }
    }

    /// Adds the definition of `register` to `ordered` after those of its inputs, as far as they are among `instrs`.
    fn add_after_inputs(&self, register: VReg, instrs: &[InstrId], ordered: &mut Vec<InstrId>) {
        let Some(Definition { at, .. }) = self.definitions[register] else { return };
        if !instrs.contains(&at) || ordered.contains(&at) {
            return;
        }
        for &input in &self.steps.code.instr(at).uses {
            self.add_after_inputs(input, instrs, ordered);
        }
        ordered.push(at);
    }
}

/// Finds the instructions that can be run again, and whose registers all have one definition and are not pinned.
fn repeatable_definitions(steps: &Steps<'_>, in_kernel: bool) -> IndexVec<VReg, Option<Definition>> {
    let mut counts = steps.code.definition_counts();
    // What is live into the entry is undefined on some path, which counts as a second definition.
    for &register in steps.analysis.live_in(Code::ENTRY) {
        counts[register] += 1;
    }

    let mut definitions = index_vec![None; counts.len()];
    for (at, instr) in steps.code.placed_instrs() {
        let Some(cost) = instr.remat_cost(in_kernel) else { continue };
        if instr.registers().all(|register| counts[register] == 1 && !steps.is_pinned(register)) {
            for &result in &instr.defs {
                definitions[result] = Some(Definition { at, cost });
            }
        }
    }
    definitions
}

/// Returns, for each register that is live across a crowded step, at which of those steps it is.
fn crowded_points(steps: &Steps<'_>, policy: Policy) -> FxHashMap<VReg, FixedBitSet> {
    let sample = sample_crowded_steps(steps, policy);
    let mut crowded: IndexVec<VReg, FixedBitSet> = index_vec![FixedBitSet::new(); steps.code.register_bound()];
    let mut live = LiveSet::new(steps.code);
    let mut number = 0;
    for points in sample.chunk_by(|a, b| a.block == b.block) {
        let instrs = &steps.code.blocks[points[0].block].instrs;
        live.reset(steps.analysis.live_out(points[0].block));
        let mut walked_to = instrs.len();
        for point in points.iter().rev() {
            for instr in instrs[point.index..walked_to].iter().rev() {
                live.step_back(instr);
            }
            walked_to = point.index;

            // The step's own inputs need their registers there in any case.
            for register in live.iter().filter(|register| !instrs[point.index].uses.contains(register)) {
                crowded[register].grow(sample.len());
                crowded[register].insert(number);
            }
            number += 1;
        }
    }
    crowded.into_iter_enumerated().filter(|(_, points)| !points.is_empty()).collect()
}

/// Returns the first instructions of at most [`MOST_POINTS`] crowded steps, evenly spread.
fn sample_crowded_steps(steps: &Steps<'_>, policy: Policy) -> Vec<InstrId> {
    let mut all = Vec::new();
    for &block in &steps.code.cfg.order {
        for step in &steps.blocks[block] {
            let at = InstrId { block, index: step.instrs.start };
            let pressure = steps.analysis.pressure(at);
            if pressure.units() > policy.units || pressure.count(RegClass::Pred) > policy.predicates {
                all.push(at);
            }
        }
    }
    let stride = all.len().div_ceil(MOST_POINTS).max(1);
    all.into_iter().step_by(stride).collect()
}
