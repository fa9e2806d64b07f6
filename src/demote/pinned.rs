//! The registers that a plan must neither store, load nor recompute.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::mir::{Function, Instr, VReg};
use crate::target::nvptx::{self, Fold, Rounding};

/// A directed graph whose nodes are registers, by their indices.
#[derive(Default)]
struct Flow(FxHashMap<usize, Vec<usize>>);

impl Flow {
    fn connect(&mut self, from: &[usize], to: &[usize]) {
        for &source in from {
            self.0.entry(source).or_default().extend(to);
        }
    }

    /// `seeds` and all that they reach.
    fn spread(&self, mut seeds: Vec<usize>) -> FixedBitSet {
        let mut reached = FixedBitSet::new();
        while let Some(node) = seeds.pop() {
            if !reached.contains(node) {
                reached.grow_and_insert(node);
                seeds.extend(self.0.get(&node).into_iter().flatten());
            }
        }
        reached
    }
}

fn inputs(instr: &Instr) -> Vec<usize> {
    instr.uses().map(VReg::index).collect()
}

fn results(instr: &Instr) -> Vec<usize> {
    instr.defs().map(VReg::index).collect()
}

/// The registers of asynchronous instructions, with all that ptxas will coalesce with them.
pub(super) fn asynchronous(function: &Function) -> FixedBitSet {
    let mut seeds = Vec::new();
    for (_, instr) in function.instrs() {
        if nvptx::is_asynchronous(instr) {
            seeds.extend(instr.defs().chain(instr.uses()).map(VReg::index));
        }
    }
    let mut copies = Flow::default();
    if !seeds.is_empty() {
        for (_, instr) in function.instrs().filter(|(_, instr)| nvptx::is_copy(instr)) {
            copies.connect(&inputs(instr), &results(instr));
            copies.connect(&results(instr), &inputs(instr));
        }
    }
    copies.spread(seeds)
}

/// The registers whose values ptxas may fold into their readers. A store in between would change the rounding.
pub(super) fn folded(function: &Function) -> FixedBitSet {
    let (constants, mut pinned) = constants(function);
    // ptxas keeps a local array in registers where it can, so a value may also reach its reader through the frame.
    let frame = [function.register_bound()];
    let has_frame = function.instrs().any(|(_, instr)| nvptx::sets_up_frame(instr));
    let (mut forward, mut backward) = (Flow::default(), Flow::default());
    let mut connect = |from: &[usize], to: &[usize]| {
        forward.connect(from, to);
        backward.connect(to, from);
    };
    let mut roles = Vec::new();
    for (_, instr) in function.code() {
        let role = nvptx::rounding(instr, instr.uses().any(|input| constants.contains(input.index())));
        if role.passes_on {
            connect(&inputs(instr), &results(instr));
        }
        if has_frame && nvptx::may_access_frame(instr) {
            connect(&inputs(instr), &frame);
            connect(&frame, &results(instr));
        }
        roles.push((instr, role));
    }

    let kinds: [fn(&Rounding) -> Fold; 2] = [|role| role.product, |role| role.reciprocal];
    for kind in kinds {
        let (mut yielded, mut absorbed) = (Vec::new(), Vec::new());
        for (instr, role) in &roles {
            if kind(role).yields {
                yielded.extend(results(instr));
            }
            if kind(role).absorbs {
                absorbed.extend(inputs(instr));
            }
        }
        pinned.union_with(&(&forward.spread(yielded) & &backward.spread(absorbed)));
    }
    pinned
}

/// The registers whose values ptxas knows, and those among them that it has to work out first.
///
/// The others are plain numbers, which no plan stores in any case, since they take no register.
fn constants(function: &Function) -> (FixedBitSet, FixedBitSet) {
    let mut definitions = vec![0_u32; function.register_bound()];
    for register in function.instrs().flat_map(|(_, instr)| instr.defs()) {
        definitions[register.index()] += 1;
    }
    let mut known = FixedBitSet::with_capacity(definitions.len());
    let mut worked_out = known.clone();
    for (_, instr) in function.code() {
        if !instr.uses().all(|input| known.contains(input.index())) {
            continue;
        }
        let is_arithmetic = nvptx::rounding(instr, true).is_arithmetic;
        let follows =
            instr.memory_operands().is_empty() && instr.uses().any(|input| worked_out.contains(input.index()));
        let is_worked_out = is_arithmetic || follows;
        if !is_worked_out && !nvptx::moves_constants(instr) {
            continue;
        }
        for result in instr.defs().filter(|result| definitions[result.index()] == 1) {
            known.insert(result.index());
            worked_out.set(result.index(), is_worked_out);
        }
    }
    (known, worked_out)
}
