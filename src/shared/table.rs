//! The side table, in which passes and the user record the sizes of shared arrays and the limits of kernels.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::code::Window;
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::BlockSize;

/// A shared array in a [`SharedTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedId(pub(crate) usize);

/// An array in global memory, in which a pass's code leaves its results.
#[derive(Clone, Debug)]
pub struct GlobalBuffer {
    pub(crate) symbol: String,
    pub(crate) bytes: u64,
}

/// The last decision about the size of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    AsDeclared,
    Resized(u64),
    Cancelled,
}

#[derive(Clone, Debug)]
pub(crate) struct Array {
    pub declared: SharedVariable,
    /// Whether a pass declared the array, rather than the user's module.
    pub added: bool,
    pub state: State,
}

impl Array {
    /// Returns the static shared memory that it takes.
    pub fn bytes(&self) -> u64 {
        match self.state {
            State::AsDeclared => self.declared.bytes,
            State::Resized(bytes) => bytes,
            State::Cancelled => 0,
        }
    }

    /// Returns whether the launch gives it its size.
    pub fn is_dynamic(&self) -> bool {
        self.declared.external && self.declared.bytes == 0 && self.state == State::AsDeclared
    }

    /// Returns whether the output would differ from the user's module in this array.
    pub fn is_changed(&self) -> bool {
        let initial = if self.added { State::Cancelled } else { State::AsDeclared };
        self.state != initial
    }
}

/// What the final sizes assume about a kernel's launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KernelLimits {
    pub block: Option<BlockSize>,
    pub registers: Option<u32>,
    /// The blocks per SM that its bounds are to ask for, where their own count would hold it below its registers.
    pub fewest_blocks: Option<u32>,
}

impl KernelLimits {
    /// Takes `block`, unless there is a smaller one already.
    pub fn limit_block(&mut self, block: BlockSize) {
        if self.block.is_none_or(|earlier| block.threads() < earlier.threads()) {
            self.block = Some(block);
        }
    }
}

/// A pool of a kernel's arrays that its slab lies in.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    pub pool: String,
    pub bytes: u64,
    /// Where in the kernel all those arrays are dead.
    pub window: Window,
}

impl Host {
    /// Returns by how much the pool must grow to hold the slab, as a multiple of `granule`.
    pub fn growth(&self, slab_bytes: u64, granule: u64) -> u64 {
        slab_bytes.saturating_sub(self.bytes).next_multiple_of(granule)
    }
}

/// The sizes of a module's shared arrays, while passes still change them.
///
/// Only the last word on each array counts. It is checked, and written to the module, after the last pass.
#[derive(Clone, Debug)]
pub struct SharedTable {
    pub(crate) arrays: Vec<Array>,
    pub(crate) limits: BTreeMap<String, KernelLimits>,
    /// The host of each kernel that has one, by the kernel's name.
    pub(crate) hosts: BTreeMap<String, Host>,
    /// The bytes of each global buffer, by its symbol.
    pub(crate) global_buffers: BTreeMap<String, u64>,
    by_name: FxHashMap<String, SharedId>,
    /// The arrays that were declared as dynamic, and may still be.
    dynamic: Vec<SharedId>,
}

impl SharedTable {
    /// Makes a table of the arrays that passes have `added`, and of those that `module` declares.
    ///
    /// The arrays of passes come first, in the order in which their ids were given out. They start cancelled.
    pub(crate) fn new(added: &[SharedVariable], module: &ModuleInfo) -> Self {
        let mut table = Self::empty();
        for array in added {
            table.add(Array { declared: array.clone(), added: true, state: State::Cancelled });
        }
        for array in &module.shared {
            let is_added = table.find(&array.name).is_some_and(|id| table.arrays[id.0].added);
            if !is_added {
                table.add(Array { declared: array.clone(), added: false, state: State::AsDeclared });
            }
        }
        table
    }

    /// Returns a table with nothing but one array of this one, and that array's id in it.
    pub(crate) fn only(&self, id: SharedId) -> (Self, SharedId) {
        let mut table = Self::empty();
        table.add(self.arrays[id.0].clone());
        (table, SharedId(0))
    }

    fn empty() -> Self {
        Self {
            arrays: Vec::new(),
            limits: BTreeMap::new(),
            hosts: BTreeMap::new(),
            global_buffers: BTreeMap::new(),
            by_name: FxHashMap::default(),
            dynamic: Vec::new(),
        }
    }

    fn add(&mut self, array: Array) {
        let id = SharedId(self.arrays.len());
        self.by_name.entry(array.declared.name.clone()).or_insert(id);
        if array.is_dynamic() {
            self.dynamic.push(id);
        }
        self.arrays.push(array);
    }

    /// Returns the array of that name, whether the module or a pass declared it.
    pub fn find(&self, name: &str) -> Option<SharedId> {
        self.by_name.get(name).copied()
    }

    /// Returns the arrays among `names`, in the table's order.
    pub(crate) fn named<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<(SharedId, &Array)> {
        let ids: BTreeSet<SharedId> = names.into_iter().filter_map(|name| self.find(name)).collect();
        ids.into_iter().map(|id| (id, &self.arrays[id.0])).collect()
    }

    pub(crate) fn dynamic_arrays(&self) -> impl Iterator<Item = &Array> {
        self.dynamic.iter().map(|id| &self.arrays[id.0]).filter(|array| array.is_dynamic())
    }

    /// Returns the array's symbol.
    pub fn name(&self, id: SharedId) -> &str {
        &self.arrays[id.0].declared.name
    }

    /// Returns the array's size as it stands, which is 0 if it is cancelled or dynamic.
    pub fn bytes(&self, id: SharedId) -> u64 {
        self.arrays[id.0].bytes()
    }

    /// Sets the array's size, which also revives a cancelled array. A size of 0 cancels it.
    pub fn resize(&mut self, id: SharedId, bytes: u64) {
        self.arrays[id.0].state = if bytes == 0 { State::Cancelled } else { State::Resized(bytes) };
    }

    /// Grows the array by `bytes`, and returns the offset of the new part, which is a multiple of its alignment.
    pub fn reserve(&mut self, id: SharedId, bytes: u64) -> u64 {
        let align = self.arrays[id.0].declared.align;
        // A size that overflows saturates, so that the checks after the last pass reject it.
        let offset = self.bytes(id).checked_next_multiple_of(align).unwrap_or(u64::MAX);
        self.resize(id, offset.saturating_add(bytes));
        offset
    }

    /// Removes the array from the output. Compilation fails if an instruction still names it.
    pub fn cancel(&mut self, id: SharedId) {
        self.arrays[id.0].state = State::Cancelled;
    }

    /// Makes an array that a pass has added one more name for the dynamic shared memory.
    pub(crate) fn make_dynamic(&mut self, id: SharedId) {
        self.arrays[id.0].declared.align = self.alignment_if_dynamic(id);
        self.arrays[id.0].state = State::AsDeclared;
        self.dynamic.push(id);
    }

    /// ptxas starts each dynamic array at its own alignment. With the strictest of all, none starts behind this one.
    pub(crate) fn alignment_if_dynamic(&self, id: SharedId) -> u64 {
        self.dynamic_arrays().map(|array| array.declared.align).fold(self.arrays[id.0].declared.align, u64::max)
    }

    /// Makes a launch of `kernel` with more threads than `block` fail. Call it when a size depends on the block.
    pub fn limit_block(&mut self, kernel: &str, block: BlockSize) {
        self.limits.entry(kernel.to_owned()).or_default().limit_block(block);
    }

    /// Caps the physical registers of `kernel`. What does not fit, ptxas spills to local memory.
    pub fn limit_registers(&mut self, kernel: &str, registers: u32) {
        self.limits.entry(kernel.to_owned()).or_default().registers = Some(registers);
    }

    /// Adds a zeroed `.global` array called `symbol` to the output, or grows the one of that name, to at least `bytes`.
    ///
    /// The host finds it by that name, which the module must not have.
    pub fn global_buffer(&mut self, symbol: &str, bytes: u64) -> GlobalBuffer {
        let size = self.global_buffers.entry(symbol.to_owned()).or_default();
        *size = bytes.max(*size);
        GlobalBuffer { symbol: symbol.to_owned(), bytes: *size }
    }

    /// Returns whether committing the table would change the user's module.
    pub(crate) fn changes_module(&self) -> bool {
        !self.limits.is_empty() || self.arrays.iter().any(Array::is_changed)
    }
}
