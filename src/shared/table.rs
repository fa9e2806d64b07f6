//! The table itself.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::BlockSize;

/// A shared array in a [`SharedTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedId(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    AsDeclared,
    Resized(u64),
    Cancelled,
}

#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub declared: SharedVariable,
    /// A pass declared it, not the user's module.
    pub added: bool,
    pub state: State,
}

impl Array {
    /// The static shared memory that it takes.
    pub fn bytes(&self) -> u64 {
        match self.state {
            State::AsDeclared => self.declared.bytes,
            State::Resized(bytes) => bytes,
            State::Cancelled => 0,
        }
    }

    /// Whether the launch gives it its size.
    pub fn is_dynamic(&self) -> bool {
        self.declared.external && self.declared.bytes == 0 && self.state == State::AsDeclared
    }
}

/// What the final sizes assume about a kernel's launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KernelLimits {
    pub block: Option<BlockSize>,
    pub registers: Option<u32>,
}

/// The sizes of a module's shared arrays, while passes still change them.
///
/// Only the last word on each array counts. It is checked, and written to the module, after the last pass.
#[derive(Clone, Debug)]
pub struct SharedTable {
    pub(crate) arrays: Vec<Array>,
    pub(crate) limits: BTreeMap<String, KernelLimits>,
    by_name: FxHashMap<String, SharedId>,
    /// Those that were declared as dynamic, and may still be.
    dynamic: Vec<SharedId>,
}

impl SharedTable {
    /// The arrays of passes come first, in the order in which their ids were given out. They start cancelled.
    pub(crate) fn new(added: &[SharedVariable], module: &ModuleInfo) -> Self {
        let mut table =
            Self { arrays: Vec::new(), limits: BTreeMap::new(), by_name: FxHashMap::default(), dynamic: Vec::new() };
        added
            .iter()
            .for_each(|array| table.add(Array { declared: array.clone(), added: true, state: State::Cancelled }));
        for array in &module.shared {
            if table.find(&array.name).is_none_or(|id| !table.arrays[id.0].added) {
                table.add(Array { declared: array.clone(), added: false, state: State::AsDeclared });
            }
        }
        table
    }

    fn add(&mut self, array: Array) {
        let id = SharedId(self.arrays.len());
        self.by_name.entry(array.declared.name.clone()).or_insert(id);
        self.dynamic.extend(array.is_dynamic().then_some(id));
        self.arrays.push(array);
    }

    /// The array of that name, whether the module or a pass declared it.
    pub fn find(&self, name: &str) -> Option<SharedId> {
        self.by_name.get(name).copied()
    }

    /// Those among `names`, in the table's order.
    pub(crate) fn named<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<(SharedId, &Array)> {
        let ids: BTreeSet<SharedId> = names.into_iter().filter_map(|name| self.find(name)).collect();
        ids.into_iter().map(|id| (id, &self.arrays[id.0])).collect()
    }

    pub(crate) fn dynamic_arrays(&self) -> impl Iterator<Item = &Array> {
        self.dynamic.iter().map(|id| &self.arrays[id.0]).filter(|array| array.is_dynamic())
    }

    /// The array's symbol.
    pub fn name(&self, id: SharedId) -> &str {
        &self.arrays[id.0].declared.name
    }

    /// Its size as it stands; 0 if it is cancelled or dynamic.
    pub fn bytes(&self, id: SharedId) -> u64 {
        self.arrays[id.0].bytes()
    }

    /// Sets its size, which also revives a cancelled array. A size of 0 cancels it.
    pub fn resize(&mut self, id: SharedId, bytes: u64) {
        self.arrays[id.0].state = if bytes == 0 { State::Cancelled } else { State::Resized(bytes) };
    }

    /// Grows it by `bytes`, and returns the offset of the new part, which is a multiple of the array's alignment.
    pub fn reserve(&mut self, id: SharedId, bytes: u64) -> u64 {
        let offset = self.bytes(id).checked_next_multiple_of(self.arrays[id.0].declared.align).unwrap_or(u64::MAX);
        self.resize(id, offset.saturating_add(bytes));
        offset
    }

    /// Removes it from the output. Compilation fails if an instruction still names it.
    pub fn cancel(&mut self, id: SharedId) {
        self.arrays[id.0].state = State::Cancelled;
    }

    /// Makes a launch of `kernel` with more threads than `block` fail. Call it when a size depends on the block.
    pub fn limit_block(&mut self, kernel: &str, block: BlockSize) {
        let limit = &mut self.limits.entry(kernel.to_owned()).or_default().block;
        *limit = limit.filter(|earlier| earlier.threads() <= block.threads()).or(Some(block));
    }

    pub(crate) fn limit_registers(&mut self, kernel: &str, registers: u32) {
        self.limits.entry(kernel.to_owned()).or_default().registers = Some(registers);
    }

    /// Whether committing it would change the user's module.
    pub(crate) fn changes_module(&self) -> bool {
        let untouched = |array: &Array| array.state == if array.added { State::Cancelled } else { State::AsDeclared };
        !self.limits.is_empty() || !self.arrays.iter().all(untouched)
    }
}
