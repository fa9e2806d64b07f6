//! Finds the variables of a module that are in shared memory.
//!
//! It also finds and mends shared arrays that are defined with no bytes, where an external one was meant.
//!
//! Only an external array is dynamic shared memory in PTX. A defined one gets one byte, so it overlaps its neighbours.

use inkwell::AddressSpace;
use inkwell::module::Module;
use inkwell::targets::TargetData;
use inkwell::values::GlobalValue;

use super::load::layout_of;
use super::value::{Linkage, Type, Value};
use crate::finding::Finding;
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

pub(super) fn findings(module: &Module<'_>) -> Vec<Finding> {
    empty_arrays(module).into_iter().map(|array| finding(array.name())).collect()
}

pub(super) fn make_empty_ones_external(module: &Module<'_>) {
    for array in empty_arrays(module) {
        array.remove_initializer();
        array.set_linkage(Linkage::LLVMExternalLinkage);
        array.leave_comdat();
    }
}

fn finding(name: String) -> Finding {
    let message =
        format!("the shared array `{name}` is empty but not external, so it is static and overlaps its neighbours");
    let advice = "`--fix` makes it external, which is dynamic shared memory; `compile --shared` gives it a size";
    Finding { is_fixable: true, ..Finding::error("empty-array", message, advice).about(name) }
}

/// Returns the shared arrays that are defined, empty, and used by some instruction.
fn empty_arrays<'c>(module: &Module<'c>) -> Vec<Value<'c>> {
    let layout = layout_of(module);
    let empty = shared_arrays(module).filter(|&array| !array.is_declaration() && is_empty_array(array, &layout));
    empty.map(Value::of).filter(|array| !array.instruction_users().is_empty()).collect()
}

fn is_empty_array(global: GlobalValue<'_>, layout: &TargetData) -> bool {
    let contents = global.get_value_type();
    // Such an array may be wrapped in a structure, but a structure without fields holds none.
    let holds_array = contents.is_array_type() || Type::of(contents).field_count() > 0;
    holds_array && Type::of(contents).bytes(layout) == 0
}
