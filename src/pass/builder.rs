//! Writes instructions at one point of a function, in MIR or in PTX.

use crate::Error;
use crate::code::{mir, ptx};
use crate::mir::VReg;
use crate::shared::{GlobalBuffer, SharedId, SharedTable};
use crate::target::RegClass;

/// Inserts instructions, each after the one before. They take the source line of the instruction that they stand beside.
///
/// Shared addresses are 32-bit registers. Shared accesses are volatile, so ptxas keeps them.
pub struct Builder<'e, 'a>(pub(super) Emitter<'e, 'a>);

pub(super) enum Emitter<'e, 'a> {
    Mir(mir::Emitter<'e, 'a>),
    Ptx(ptx::Emitter<'e, 'a>),
}

/// Calls a method that the emitters of both languages have.
macro_rules! emit {
    ($builder:ident . $($call:tt)*) => {
        match &mut $builder.0 {
            Emitter::Mir(emitter) => emitter.$($call)*,
            Emitter::Ptx(emitter) => emitter.$($call)*,
        }
    };
}

impl Builder<'_, '_> {
    /// Makes a 32-bit constant.
    pub fn constant(&mut self, value: i32) -> VReg {
        emit!(self.constant(value))
    }

    /// Makes the wrapping sum of two 32-bit or two 64-bit integers.
    pub fn add(&mut self, left: VReg, right: VReg) -> Result<VReg, Error> {
        emit!(self.add(left, right))
    }

    /// Copies a register into one that exists. On MIR, that needs a stop after `phi-node-elimination`.
    pub fn copy(&mut self, into: VReg, from: VReg) -> Result<(), Error> {
        emit!(self.copy(into, from))
    }

    /// Computes the thread's number within its block, from 0, whatever the block's shape.
    pub fn thread_index(&mut self) -> VReg {
        emit!(self.thread_index())
    }

    /// Computes the address of element `index` of a shared array whose elements are `stride` bytes apart.
    pub fn shared_address(
        &mut self,
        table: &SharedTable,
        array: SharedId,
        index: VReg,
        stride: u16,
    ) -> Result<VReg, Error> {
        emit!(self.shared_address(table.name(array), index, stride.into()))
    }

    /// Loads a new register of `class` from `address + offset`. A predicate takes 4 bytes.
    pub fn load_shared(&mut self, class: RegClass, address: VReg, offset: u32) -> Result<VReg, Error> {
        emit!(self.load_shared(class, address, offset))
    }

    /// Loads a register that exists. That breaks SSA form, so it needs a stop after `phi-node-elimination`.
    pub fn load_shared_into(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        emit!(self.load_shared_into(value, address, offset))
    }

    /// Stores a register at `address + offset`. A predicate takes 4 bytes.
    pub fn store_shared(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        emit!(self.store_shared(value, address, offset))
    }

    /// Computes the 64-bit global address of a buffer's first byte.
    pub fn global_address(&mut self, buffer: &GlobalBuffer) -> Result<VReg, Error> {
        Ok(self.inline_ptx(&format!("mov.u64 $0, {};", buffer.symbol), &[RegClass::B64], &[])?[0])
    }

    /// Adds a 32-bit or a 64-bit integer to the one at `offset` bytes in a buffer, atomically.
    pub fn atomic_add(&mut self, buffer: &GlobalBuffer, offset: u32, value: VReg) -> Result<(), Error> {
        let GlobalBuffer { symbol, bytes } = buffer;
        let size = match emit!(self.registers.class(value))? {
            RegClass::B32 => 4,
            RegClass::B64 => 8,
            other => return Err(Error::refused(format!("an atomic addition takes b32 or b64, not {}", other.name()))),
        };
        if !offset.is_multiple_of(size) || u64::from(offset) + u64::from(size) > *bytes {
            return Err(Error::refused(format!(
                "`{symbol}` has {bytes} bytes, and no aligned {size} of them at {offset}"
            )));
        }
        self.inline_ptx(&format!("red.global.add.u{} [{symbol}+{offset}], $0;", 8 * size), &[], &[value]).map(drop)
    }

    /// Inserts any PTX, as inline assembly with side effects. `$0`, `$1`, … name the new outputs and then the inputs.
    pub fn inline_ptx(&mut self, text: &str, outputs: &[RegClass], inputs: &[VReg]) -> Result<Vec<VReg>, Error> {
        emit!(self.inline_ptx(text, outputs, inputs))
    }
}
