//! Shared arrays that are defined with no bytes, where an external one was meant.
//!
//! Only an external array is dynamic shared memory in PTX. A defined one gets one byte, so it overlaps its neighbours.

use inkwell::module::{Linkage, Module};
use inkwell::values::{AsValueRef, GlobalValue};

use super::load::layout_of;
use super::read_symbols::shared_space;
use super::value::{Type, Value};
use crate::finding::Finding;

fn empty_arrays<'c>(module: &Module<'c>) -> Vec<GlobalValue<'c>> {
    let layout = layout_of(module);
    let is_empty_array = |global: &GlobalValue<'_>| {
        let (is_shared, contents) =
            (global.as_pointer_value().get_type().get_address_space() == shared_space(), global.get_value_type());
        // Such an array may be wrapped in a structure, but a structure without fields holds none.
        let holds_array = contents.is_array_type() || Type::of(contents).field_count() > 0;
        is_shared && holds_array && Type::of(contents).bytes(&layout) == 0
    };
    let is_used = |global: &GlobalValue<'_>| !Value::of(*global).instruction_users().is_empty();
    module
        .get_globals()
        .filter(|global| !global.is_declaration() && is_empty_array(global) && is_used(global))
        .collect()
}

pub(super) fn findings(module: &Module<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for name in empty_arrays(module).into_iter().map(|array| Value::of(array).name()) {
        let message =
            format!("the shared array `{name}` is empty but not external, so it is static and overlaps its neighbours");
        let advice = "`--fix` makes it external, which is dynamic shared memory; `compile --shared` gives it a size";
        findings.push(Finding { is_fixable: true, ..Finding::error("empty-array", message, advice).about(name) });
    }
    findings
}

pub(super) fn make_external(module: &Module<'_>) {
    for array in empty_arrays(module) {
        // SAFETY: the global is alive, and a null initialiser is how the C API makes a declaration of it.
        unsafe { llvm_sys::core::LLVMSetInitializer(array.as_value_ref(), std::ptr::null_mut()) };
        array.set_linkage(Linkage::External);
        Value::of(array).leave_comdat();
    }
}
