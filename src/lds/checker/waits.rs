//! Shows that no register is used while a load into it may be under way, where the old code did not do so.
//!
//! The writer solves equations of data flow for this. Here each path is searched instead, from each place that matters.

use rustc_hash::FxHashSet;

use super::pairing::slab_access;
use crate::gcn::{Counter, Flow, Function};
use crate::lds::kernel::Kernel;

/// No counter goes beyond this.
const MANY: u32 = 64;

/// `successors` has the new index of each old instruction that is still there.
pub(super) fn check(
    old: &Kernel<'_>,
    new: &Function<'_>,
    flow: &Flow,
    successors: &[Option<usize>],
) -> Result<(), String> {
    for (index, instruction) in old.function.code.iter().enumerate() {
        let Some(old_count) = instruction.wait(Counter::VectorMemory) else { continue };
        let new_count = successors[index].and_then(|own| new.code[own].wait(Counter::VectorMemory)).unwrap_or(MANY);
        if new_count > 0 && lets_more_through(old, successors, index, old_count, new_count) {
            return Err(format!("`vmcnt({new_count})` does not wait for all that `vmcnt({old_count})` did"));
        }
    }
    for (index, instruction) in new.code.iter().enumerate() {
        let Some((false, register, _)) = slab_access(instruction) else { continue };
        if is_used_too_early(new, flow, index, register) {
            return Err(format!("nothing waits for `{} {}`", instruction.mnemonic, instruction.arguments));
        }
        if may_overtake(old, new, flow, index, register) {
            return Err(format!("`{} {}` may overtake a load", instruction.mnemonic, instruction.arguments));
        }
    }
    Ok(())
}

/// Walks back from the wait at `index`, to an access that the old count has waited for and the new one does not.
fn lets_more_through(
    old: &Kernel<'_>,
    successors: &[Option<usize>],
    index: usize,
    old_count: u32,
    new_count: u32,
) -> bool {
    // Each state has how many later accesses there are in the old code, and in the new.
    search(index, (0, 0), &|index| old.flow.before(index), |index, (in_old, in_new)| {
        let instruction = &old.function.code[index];
        let is_counted = instruction.is_counted_by(Counter::VectorMemory, old.counts_stores());
        let stays = successors[index].is_some();
        if instruction.wait(Counter::VectorMemory) == Some(0) || in_new >= new_count {
            Visit::Stop
        } else if stays && in_old >= old_count && (is_counted || instruction.loaded_registers().is_some()) {
            Visit::Found
        } else {
            Visit::GoOn((MANY.min(in_old + u32::from(is_counted)), in_new + u32::from(is_counted && stays)))
        }
    })
}

/// Walks on from the reload at `index`, to a use of its register that no wait protects.
fn is_used_too_early(new: &Function<'_>, flow: &Flow, index: usize, register: usize) -> bool {
    search(index, 0, &|index| flow.after(index), |index, later| {
        let instruction = &new.code[index];
        // On gfx9, the largest count means no wait.
        if instruction.wait(Counter::Lds).is_some_and(|count| count <= later && count < 15) {
            Visit::Stop
        } else if instruction.vector_registers().iter().any(|named| named.0.contains(&register)) {
            Visit::Found
        } else {
            Visit::GoOn(15.min(later + u32::from(instruction.is_counted_by(Counter::Lds, true))))
        }
    })
}

/// Walks back from the reload at `index`, to a load from memory into its register that may not have finished.
fn may_overtake(old: &Kernel<'_>, new: &Function<'_>, flow: &Flow, index: usize, register: usize) -> bool {
    // Each state has how many more accesses the waits so far leave open, if there has been any wait.
    search(index, None, &|index| flow.before(index), |index, open: Option<u32>| {
        let instruction = &new.code[index];
        if instruction.loaded_registers().is_some_and(|loaded| loaded.0.contains(&register)) {
            return Visit::Found;
        }
        let is_counted = instruction.is_counted_by(Counter::VectorMemory, old.counts_stores());
        let open = open
            .map(|open| open - u32::from(is_counted))
            .into_iter()
            .chain(instruction.wait(Counter::VectorMemory))
            .min();
        if open == Some(0) { Visit::Stop } else { Visit::GoOn(open) }
    })
}

enum Visit<State> {
    Found,
    Stop,
    GoOn(State),
}

/// Follows all paths from the instruction at `from`. Returns whether `visit` finds something on one.
fn search<State: Copy + Eq + std::hash::Hash>(
    from: usize,
    state: State,
    neighbours: &dyn Fn(usize) -> Vec<usize>,
    visit: impl Fn(usize, State) -> Visit<State>,
) -> bool {
    let mut seen = FxHashSet::default();
    let mut pending = vec![(from, state)];
    while let Some((index, state)) = pending.pop() {
        for next in neighbours(index).into_iter().filter(|&next| seen.insert((next, state))) {
            match visit(next, state) {
                Visit::Found => return true,
                Visit::Stop => {}
                Visit::GoOn(state) => pending.push((next, state)),
            }
        }
    }
    false
}
