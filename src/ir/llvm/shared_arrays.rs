//! Finds the variables of a module that are in shared memory.

use inkwell::AddressSpace;
use inkwell::module::Module;
use inkwell::targets::TargetData;
use inkwell::values::GlobalValue;

use super::value::Value;
use crate::target::SHARED_ADDRESS_SPACE;

pub(super) fn shared_space() -> AddressSpace {
    AddressSpace::from(SHARED_ADDRESS_SPACE as u16)
}

/// Returns whether the value is a pointer into shared memory.
pub(super) fn is_shared(pointer: Value<'_>) -> bool {
    pointer.type_of().address_space() == Some(SHARED_ADDRESS_SPACE)
}

pub(super) fn shared_arrays<'c>(module: &Module<'c>) -> impl Iterator<Item = GlobalValue<'c>> {
    module.get_globals().filter(|&global| is_shared(Value::of(global)))
}

/// Returns the alignment that a variable declares, or else the one that the data layout prefers for its type.
pub(super) fn alignment(global: GlobalValue<'_>, layout: &TargetData) -> u32 {
    let contents = global.get_value_type();
    match global.get_alignment() {
        0 if contents.size_of().is_some() => layout.get_preferred_alignment(&contents),
        0 => 1,
        declared => declared,
    }
}
