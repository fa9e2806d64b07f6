//! Works out the waits of a kernel once some of its accesses go to LDS, which another counter watches.
//!
//! Three things change. `vmcnt(N)` lets the last N accesses stay under way, so it must fall by those of them that have
//! left. A reload from the slab needs a wait of its own before its register is used. And such a reload may overtake an
//! earlier load from global memory into the same register, which a reload from scratch could not.
//!
//! llc's `lgkmcnt` waits hold as they are, since more accesses to LDS can only make them wait for more.

use std::collections::BTreeMap;

use index_vec::{IndexVec, index_vec};

use super::kernel::Kernel;
use crate::code::BlockId;
use crate::gcn::{Counter, Instruction, ScratchAccess};

/// One more than this would mean no wait at all in `vmcnt`.
const MOST_VECTOR_MEMORY: u32 = 62;
/// The same holds for `lgkmcnt` on gfx9.
const MOST_LDS: u32 = 14;

/// What an instruction needs.
#[derive(Clone, Copy, Default)]
pub(super) struct Waits {
    /// It is a wait itself, and this is its new `vmcnt`.
    pub lowered: Option<u32>,
    /// These counts are to be waited for before it.
    pub vector_memory: Option<u32>,
    pub lds: Option<u32>,
}

/// `moved` has the access of each instruction that now goes to the slab.
pub(super) fn waits(kernel: &Kernel<'_>, moved: &[Option<&ScratchAccess>]) -> Vec<Waits> {
    let flow = &kernel.flow;
    let mut waits = vec![Waits::default(); moved.len()];
    let mut on_entry: IndexVec<BlockId, UnderWay> = index_vec![UnderWay::default(); flow.blocks.len()];
    // A state on entry only ever gets worse, so this ends.
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &block in &flow.cfg.order {
            let mut state = on_entry[block].clone();
            for index in flow.blocks[block].clone() {
                waits[index] = state.step(&kernel.function.code[index], moved[index], kernel.counts_stores());
            }
            for &successor in &flow.cfg.successors[block] {
                let before = on_entry[successor].clone();
                on_entry[successor].join(&state);
                has_changed |= on_entry[successor] != before;
            }
        }
    }
    waits
}

#[derive(Clone, Default, PartialEq)]
struct UnderWay {
    /// Entry `n` says how many of the last `n + 1` accesses that `vmcnt` used to count may have left. Missing ones
    /// equal the last.
    departed: Vec<u32>,
    from_memory: Loads,
    from_slab: Loads,
}

/// The registers that may still be being loaded, each with the fewest accesses that have followed its load.
#[derive(Clone, Default, PartialEq)]
struct Loads(BTreeMap<usize, u32>);

impl UnderWay {
    fn step(&mut self, instruction: &Instruction<'_>, moved: Option<&ScratchAccess>, counts_stores: bool) -> Waits {
        let mut waits = Waits::default();
        if let Some(count) = instruction.wait(Counter::VectorMemory) {
            let lowered = count - self.departed_among(count);
            waits.lowered = (lowered < count).then_some(lowered);
            self.from_memory.wait(Some(lowered));
            if count == 0 {
                self.departed.clear();
            }
        }
        self.from_slab.wait(instruction.wait(Counter::Lds));

        if !self.from_slab.0.is_empty() {
            waits.lds = self.from_slab.count_for(instruction.vector_registers().into_iter().flat_map(|named| named.0));
            self.from_slab.wait(waits.lds);
        }
        if instruction.is_counted_by(Counter::VectorMemory, counts_stores) {
            let has_left = u32::from(moved.is_some());
            self.departed = (0..=MOST_VECTOR_MEMORY).map(|earlier| has_left + self.departed_among(earlier)).collect();
        }

        if let Some(access) = moved {
            if !access.is_store {
                waits.vector_memory = self.from_memory.count_for(access.registers.0.clone());
                self.from_memory.wait(waits.vector_memory);
            }
            for register in access.registers.0.clone() {
                self.from_slab.count(MOST_LDS);
                self.from_slab.0.extend((!access.is_store).then_some((register, 0)));
            }
            return waits;
        }
        if instruction.is_counted_by(Counter::Lds, counts_stores) {
            self.from_slab.count(MOST_LDS);
        }
        if instruction.is_counted_by(Counter::VectorMemory, counts_stores) {
            self.from_memory.count(MOST_VECTOR_MEMORY);
        }
        let loaded = instruction.loaded_registers().into_iter().flat_map(|loaded| loaded.0);
        self.from_memory.0.extend(loaded.map(|register| (register, 0)));
        waits
    }

    /// Returns how many of the `last` accesses may have left.
    fn departed_among(&self, last: u32) -> u32 {
        self.departed.iter().take(last as usize).next_back().copied().unwrap_or(0)
    }

    fn join(&mut self, other: &Self) {
        let most = |last| self.departed_among(last).max(other.departed_among(last));
        self.departed = (1..=MOST_VECTOR_MEMORY + 1).map(most).collect();
        for (own, other) in [(&mut self.from_memory, &other.from_memory), (&mut self.from_slab, &other.from_slab)] {
            for (&register, &later) in &other.0 {
                own.0.entry(register).and_modify(|own| *own = later.min(*own)).or_insert(later);
            }
        }
    }
}

impl Loads {
    /// Notes one more access.
    fn count(&mut self, most: u32) {
        for later in self.0.values_mut() {
            *later = most.min(*later + 1);
        }
    }

    fn wait(&mut self, count: Option<u32>) {
        self.0.retain(|_, later| count.is_none_or(|count| *later < count));
    }

    /// Returns the largest count that leaves none of the `registers` being loaded, if any is.
    fn count_for(&self, registers: impl Iterator<Item = usize>) -> Option<u32> {
        registers.filter_map(|register| self.0.get(&register).copied()).min()
    }
}
