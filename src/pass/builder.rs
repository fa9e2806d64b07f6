//! Writes instructions at one point of a function, in the opcodes of LLVM 22.

use crate::Error;
use crate::code::mir::Emitter;
use crate::mir::VReg;
use crate::shared::{SharedId, SharedTable};
use crate::target::RegClass;

/// Inserts instructions, each after the one before. They take the source line of the instruction that they stand beside.
///
/// Shared addresses are 32-bit registers. Shared accesses are volatile, so ptxas keeps them.
pub struct Builder<'e, 'a>(pub(super) Emitter<'e, 'a>);

impl Builder<'_, '_> {
    /// Makes a 32-bit constant.
    pub fn constant(&mut self, value: i32) -> VReg {
        self.0.constant(value)
    }

    /// Makes the wrapping sum of two 32-bit or two 64-bit integers.
    pub fn add(&mut self, left: VReg, right: VReg) -> Result<VReg, Error> {
        self.0.add(left, right)
    }

    /// Computes the thread's number within its block, from 0, whatever the block's shape.
    pub fn thread_index(&mut self) -> VReg {
        self.0.thread_index()
    }

    /// Computes the address of element `index` of a shared array whose elements are `stride` bytes apart.
    pub fn shared_address(
        &mut self,
        table: &SharedTable,
        array: SharedId,
        index: VReg,
        stride: u16,
    ) -> Result<VReg, Error> {
        self.0.shared_address(table.name(array), index, stride.into())
    }

    /// Loads a new register of `class` from `address + offset`. A predicate takes 4 bytes.
    pub fn load_shared(&mut self, class: RegClass, address: VReg, offset: u32) -> Result<VReg, Error> {
        self.0.load_shared(class, address, offset)
    }

    /// Loads a register that exists. That breaks SSA form, so it needs a stop after `phi-node-elimination`.
    pub fn load_shared_into(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        self.0.load_shared_into(value, address, offset)
    }

    /// Stores a register at `address + offset`. A predicate takes 4 bytes.
    pub fn store_shared(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        self.0.store_shared(value, address, offset)
    }

    /// Inserts any PTX, as inline assembly with side effects. `$0`, `$1`, … name the new outputs and then the inputs.
    pub fn inline_ptx(&mut self, text: &str, outputs: &[RegClass], inputs: &[VReg]) -> Result<Vec<VReg>, Error> {
        self.0.inline_ptx(text, outputs, inputs)
    }
}
