//! Computes cheap values again at their uses, instead of keeping them across the points of high pressure.
//!
//! A value's recipe is its defining instruction, with as many of the instructions behind that as it takes to arrive at
//! leaves: constants, parameters, special registers, or values that are live anyway. A value with one use is thereby
//! sunk to it. Only registers with one definition, which dominates their uses, take part: nothing can then change a
//! leaf between the original and the copy.

use fixedbitset::FixedBitSet;
use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::Policy;
use super::code::Code;
use crate::Error;
use crate::analysis::{Analysis, LiveSet, Liveness};
use crate::mir::{BlockId, Function, InstrId, VReg};
use crate::pass::FunctionEditor;
use crate::target::{RegClass, nvptx};

/// Liveness is compared at no more than this many points, which keeps the choice linear in the function's size.
const MOST_POINTS: usize = 512;
/// A value computed within this many steps is used again as it is.
const REUSE_WITHIN: usize = 12;
const LONGEST_RECIPE: usize = 12;

pub(super) struct Recomputed {
    pub function: Function,
    pub liveness: Liveness,
    pub values: usize,
}

/// `None` if no value is recomputed.
pub(super) fn apply(
    function: &Function,
    analysis: &Analysis,
    policy: Policy,
    in_kernel: bool,
) -> Result<Option<Recomputed>, Error> {
    let code = Code::new(function, analysis, &FxHashMap::default());
    let recipes = Chooser::new(&code, policy, in_kernel).choose();
    let Some(mut edited) = insert_copies(&code, &recipes)? else { return Ok(None) };
    let mut touched = FixedBitSet::with_capacity(function.register_bound());
    touched.extend(recipes.values().flatten().flat_map(|&at| function.instr(at).defs()).map(VReg::index));
    loop {
        let liveness = Liveness::new(&edited, &analysis.cfg, |_, _| true)?;
        if !drop_dead(&mut edited, &liveness, &touched) {
            return Ok(Some(Recomputed { function: edited, liveness, values: recipes.len() }));
        }
    }
}

/// The instructions to run, in order.
type Recipe = Vec<InstrId>;

struct Chooser<'a> {
    code: &'a Code<'a>,
    policy: Policy,
    /// For a register with one definition that reaches all its uses: that, and its cost if it can be run again.
    definitions: IndexVec<VReg, Option<(InstrId, Option<u32>)>>,
    /// The crowded points at which each register is live, as the choices so far leave it.
    crowded: FxHashMap<VReg, FixedBitSet>,
    recipes: FxHashMap<VReg, Recipe>,
}

impl<'a> Chooser<'a> {
    fn new(code: &'a Code<'a>, policy: Policy, in_kernel: bool) -> Self {
        let mut counts: IndexVec<VReg, u32> = index_vec![0; code.function.register_bound()];
        let defined = code.function.instrs().flat_map(|(_, instr)| instr.defs());
        // What is live into the entry is undefined on some path, which counts as a second definition.
        defined
            .chain(code.analysis.live_in(BlockId::new(0)).iter().copied())
            .for_each(|register| counts[register] += 1);
        let mut definitions = index_vec![None; counts.len()];
        for (at, instr) in code.function.instrs() {
            let is_plain = |register: VReg| counts[register] == 1 && !code.is_pinned(register);
            let cost =
                nvptx::recompute_cost(instr, in_kernel).filter(|_| instr.defs().chain(instr.uses()).all(is_plain));
            instr
                .defs()
                .filter(|&register| is_plain(register))
                .for_each(|register| definitions[register] = Some((at, cost)));
        }
        Self { code, policy, definitions, crowded: crowded_points(code, policy), recipes: FxHashMap::default() }
    }

    fn choose(mut self) -> FxHashMap<VReg, Recipe> {
        let blocks = self.code.analysis.cfg.order.iter();
        let defined = blocks.flat_map(|&block| &self.code.steps[block]).flat_map(|step| step.defs.iter().copied());
        let can_run_again = |register: &VReg| matches!(self.definitions[*register], Some((_, Some(_))));
        let candidates: Vec<VReg> =
            defined.filter(can_run_again).filter(|register| self.crowded.contains_key(register)).collect();
        // A leaf that dozens of addresses share is worth keeping live for them, though for no single one.
        let mut sharers: FxHashMap<VReg, u32> = FxHashMap::default();
        for &register in &candidates {
            for (_, leaves) in self.recipes_for(register) {
                leaves.into_iter().for_each(|leaf| *sharers.entry(leaf).or_default() += 1);
            }
        }
        for register in candidates {
            let points = self.crowded[&register].clone();
            let gain = |leaves: &[VReg]| {
                let added = |leaf: &VReg| self.weight(*leaf) * self.uncovered(*leaf, &points) as f64;
                let shared = |leaf: &VReg| added(leaf) / f64::from(sharers.get(leaf).copied().unwrap_or(1));
                self.weight(register) * points.count_ones(..) as f64 - leaves.iter().map(shared).sum::<f64>()
            };
            let options =
                self.recipes_for(register).into_iter().map(|(recipe, leaves)| (gain(&leaves), recipe, leaves));
            let best = options.reduce(|best, other| if other.0 > best.0 { other } else { best });
            let Some((_, recipe, leaves)) = best.filter(|(gain, ..)| *gain > 0.0) else { continue };
            leaves.into_iter().for_each(|leaf| self.crowded.entry(leaf).or_default().union_with(&points));
            self.recipes.insert(register, recipe);
        }
        self.recipes
    }

    /// A predicate is not worth a register, but it is worth an instruction when its inputs are there.
    fn weight(&self, register: VReg) -> f64 {
        if self.code.is_predicate(register) { 0.25 } else { self.code.units(register).into() }
    }

    fn uncovered(&self, leaf: VReg, points: &FixedBitSet) -> usize {
        self.crowded.get(&leaf).map_or(points.count_ones(..), |live| points.difference_count(live))
    }

    /// The affordable recipes with their leaves, each going one instruction further back than the one before.
    fn recipes_for(&self, register: VReg) -> Vec<(Recipe, Vec<VReg>)> {
        let points = &self.crowded[&register];
        let (mut found, mut instrs, mut leaves, mut cost) = (Vec::new(), Recipe::new(), vec![register], 0);
        let mut next = Some(register);
        while let Some((at, Some(instr_cost))) = next.and_then(|leaf| self.definitions[leaf]) {
            let instr = self.code.function.instr(at);
            cost += instr_cost;
            if cost > self.policy.recompute || instrs.len() == LONGEST_RECIPE {
                break;
            }
            instrs.push(at);
            leaves.extend(instr.uses());
            leaves.sort_unstable();
            leaves.dedup();
            leaves.retain(|&leaf| self.definitions[leaf].is_none_or(|(at, _)| !instrs.contains(&at)));
            // A leaf that is itself recomputed is live nowhere, so the recipe cannot end at it.
            next = leaves.iter().copied().find(|leaf| self.recipes.contains_key(leaf));
            if next.is_none() {
                found.push((self.in_dependence_order(register, &instrs), leaves.clone()));
                let cheap = |leaf: &VReg| matches!(self.definitions[*leaf], Some((_, Some(_))));
                let uncovered = leaves.iter().copied().filter(cheap).map(|leaf| (self.uncovered(leaf, points), leaf));
                next = uncovered.filter(|&(count, _)| count > 0).max().map(|(_, leaf)| leaf);
            }
        }
        found
    }

    fn in_dependence_order(&self, register: VReg, instrs: &[InstrId]) -> Recipe {
        fn visit(chooser: &Chooser<'_>, register: VReg, instrs: &[InstrId], order: &mut Recipe) {
            if let Some((at, _)) =
                chooser.definitions[register].filter(|(at, _)| instrs.contains(at) && !order.contains(at))
            {
                chooser.code.function.instr(at).uses().for_each(|input| visit(chooser, input, instrs, order));
                order.push(at);
            }
        }
        let mut order = Recipe::new();
        visit(self, register, instrs, &mut order);
        order
    }
}

/// For each register that is live across a step where the pressure is over the policy's: at which of those.
fn crowded_points(code: &Code<'_>, policy: Policy) -> FxHashMap<VReg, FixedBitSet> {
    let is_crowded = |at: &InstrId| {
        let pressure = code.analysis.pressure(*at);
        pressure.units() > policy.units || pressure.count(RegClass::Pred) > policy.predicates
    };
    let starts =
        |&block: &BlockId| code.steps[block].iter().map(move |step| InstrId { block, index: step.instrs.start });
    let all: Vec<InstrId> = code.analysis.cfg.order.iter().flat_map(starts).filter(is_crowded).collect();
    let sample: Vec<InstrId> = all.iter().copied().step_by(all.len().div_ceil(MOST_POINTS).max(1)).collect();

    let mut crowded: IndexVec<VReg, Option<FixedBitSet>> = index_vec![None; code.function.register_bound()];
    let mut live = LiveSet::new(code.function);
    let mut number = 0;
    for points in sample.chunk_by(|a, b| a.block == b.block) {
        let instrs = code.function.block(points[0].block).instrs();
        live.reset(code.analysis.live_out(points[0].block));
        let mut walked = instrs.len();
        for point in points.iter().rev() {
            instrs[point.index..walked].iter().rev().for_each(|instr| live.step_back(instr));
            walked = point.index;
            let used: Vec<VReg> = instrs[point.index].uses().collect();
            for register in live.iter().filter(|register| !used.contains(register)) {
                crowded[register].get_or_insert_with(|| FixedBitSet::with_capacity(sample.len())).insert(number);
            }
            number += 1;
        }
    }
    crowded.into_iter_enumerated().filter_map(|(register, points)| Some((register, points?))).collect()
}

fn insert_copies(code: &Code<'_>, recipes: &FxHashMap<VReg, Recipe>) -> Result<Option<Function>, Error> {
    let mut editor = FunctionEditor::new(code.function, code.analysis);
    for &block in &code.analysis.cfg.order {
        let mut computed_at: FxHashMap<VReg, usize> = FxHashMap::default();
        for (position, step) in code.steps[block].iter().enumerate() {
            for register in &step.uses {
                let is_recent = |at: Option<&usize>| at.is_some_and(|at| position - at <= REUSE_WITHIN);
                let Some(recipe) = recipes.get(register).filter(|_| !is_recent(computed_at.get(register))) else {
                    continue;
                };
                for instr in recipe.iter().map(|&at| code.function.instr(at)) {
                    if !instr.defs().all(|result| is_recent(computed_at.get(&result))) {
                        editor.before(InstrId { block, index: step.instrs.start })?.insert(instr.duplicate());
                        computed_at.extend(instr.defs().map(|result| (result, position)));
                    }
                }
            }
            computed_at.extend(step.defs.iter().map(|&result| (result, position)));
        }
    }
    Ok(editor.finish())
}

/// Drops the instructions of recipes whose results nobody reads any more, and returns whether there were any.
fn drop_dead(function: &mut Function, liveness: &Liveness, touched: &FixedBitSet) -> bool {
    let mut live = LiveSet::new(function);
    let mut dropped = FixedBitSet::with_capacity(function.register_bound());
    for (block, contents) in function.blocks.iter_mut_enumerated() {
        live.reset(&liveness.live_out[block]);
        contents.instrs.reverse();
        contents.instrs.retain(|instr| {
            let is_unread = |register: VReg| touched.contains(register.index()) && !live.contains(register);
            let is_dead = instr.defs().next().is_some() && instr.defs().all(is_unread);
            if is_dead {
                dropped.extend(instr.defs().map(VReg::index))
            } else {
                live.step_back(instr)
            }
            !is_dead
        });
        contents.instrs.reverse();
    }
    // A debugger must say "optimised out" rather than show a register that has not been written yet.
    let is_stale = |register: Option<VReg>| register.is_some_and(|register| dropped.contains(register.index()));
    for instr in function.blocks.iter_mut().flat_map(|block| &mut block.instrs).filter(|instr| instr.is_debug()) {
        if instr.operands().any(|operand| is_stale(operand.register())) {
            *instr = instr.with_operands(|operand| is_stale(operand.register()).then(|| "$noreg".into()));
        }
    }
    !dropped.is_clear()
}
