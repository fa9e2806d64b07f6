//! A module to a [`ModuleInfo`].

use inkwell::AddressSpace;
use inkwell::module::{Linkage, Module};
use inkwell::targets::TargetData;
use inkwell::values::{FunctionValue, GlobalValue};
use llvm_sys::core::{LLVMGetFirstGlobalAlias, LLVMGetNextGlobalAlias, LLVMGetValueName2};

use super::load::attribute;
use crate::symbols::{FunctionInfo, ModuleInfo, SharedVariable};
use crate::target::LaunchBounds;
use crate::target::nvptx::SHARED_ADDRESS_SPACE;

const PTX_KERNEL_CALLING_CONVENTION: u32 = 71;

pub(super) fn name_of(global: GlobalValue<'_>) -> String {
    global.get_name().to_string_lossy().into_owned()
}

pub(super) fn is_local(global: GlobalValue<'_>) -> bool {
    matches!(global.get_linkage(), Linkage::Internal | Linkage::Private)
}

pub(super) fn shared_space() -> AddressSpace {
    AddressSpace::from(SHARED_ADDRESS_SPACE as u16)
}

/// LLVM's reader has already turned `!nvvm.annotations` into attributes and calling conventions.
pub(super) fn read(module: &Module<'_>) -> ModuleInfo {
    let layout = TargetData::create(&module.get_data_layout().as_str().to_string_lossy());
    let is_emitted = |function: &FunctionValue<'_>| {
        function.count_basic_blocks() > 0 && function.get_linkage() != Linkage::AvailableExternally
    };
    let functions = module.get_functions().filter(is_emitted).map(function_info);
    let shared = module
        .get_globals()
        .filter(|global| global.as_pointer_value().get_type().get_address_space() == shared_space());
    let shared = shared.map(|global| shared_variable(global, &layout));
    let globals = module.get_globals().chain(module.get_functions().map(FunctionValue::as_global_value));
    let names = globals.map(name_of).chain(alias_names(module)).collect();
    ModuleInfo::new(functions.filter(|function| !function.name.is_empty()).collect(), shared.collect(), names)
}

fn function_info(function: FunctionValue<'_>) -> FunctionInfo {
    let global = function.as_global_value();
    let block = |key| attribute(function, key)?.parse().ok();
    let registers = attribute(function, "nvvm.maxnreg").and_then(|count| count.parse().ok());
    let bounds = LaunchBounds { required: block("nvvm.reqntid"), maximum: block("nvvm.maxntid"), registers };
    FunctionInfo {
        name: name_of(global),
        kernel: function.get_call_conventions() == PTX_KERNEL_CALLING_CONVENTION,
        visible: !is_local(global),
        replaceable: matches!(global.get_linkage(), Linkage::WeakAny | Linkage::LinkOnceAny),
        // Only the embedded module is asked, whose text tells.
        address_taken: false,
        block: bounds.block(),
        bounds,
    }
}

fn shared_variable(global: GlobalValue<'_>, layout: &TargetData) -> SharedVariable {
    let value_type = global.get_value_type();
    let sized = value_type.size_of().is_some();
    let natural = if sized { layout.get_preferred_alignment(&value_type) } else { 1 };
    SharedVariable {
        name: name_of(global),
        bytes: if sized { layout.get_abi_size(&value_type) } else { 0 },
        align: u64::from(if global.get_alignment() > 0 { global.get_alignment() } else { natural }),
        external: global.is_declaration(),
        visible: !is_local(global),
    }
}

/// inkwell has no aliases.
fn alias_names(module: &Module<'_>) -> Vec<String> {
    let mut names = Vec::new();
    // SAFETY: the module outlives the walk and is not changed during it; a name is `length` bytes that LLVM owns.
    unsafe {
        let mut alias = LLVMGetFirstGlobalAlias(module.as_mut_ptr());
        while !alias.is_null() {
            let mut length = 0;
            let name = LLVMGetValueName2(alias, &mut length);
            if length > 0 {
                names.push(String::from_utf8_lossy(std::slice::from_raw_parts(name.cast(), length)).into_owned());
            }
            alias = LLVMGetNextGlobalAlias(alias);
        }
    }
    names
}
