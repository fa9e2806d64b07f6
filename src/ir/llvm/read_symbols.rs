//! Reads what a module declares into a [`ModuleInfo`].

use inkwell::module::{Linkage, Module};
use inkwell::targets::TargetData;
use inkwell::values::{FunctionValue, GlobalValue};

use super::kernels::{bounds, is_kernel};
use super::load::{attribute, layout_of};
use super::shared_arrays::{alignment, is_shared, shared_arrays};
use super::value::{Type, Value, functions, module_assembly, symbols};
use crate::ptx;
use crate::symbols::{FunctionInfo, ModuleInfo, SharedVariable};

pub(super) fn read(module: &Module<'_>) -> ModuleInfo {
    let layout = layout_of(module);
    let emitted = module.get_functions().filter(|&function| is_emitted(function)).map(function_info);
    let named = emitted.filter(|function| !function.name.is_empty()).collect();
    let shared = shared_arrays(module).map(|array| shared_variable(array, &layout)).collect();
    let names = symbols(module).into_iter().map(Value::name).collect();

    let mut info = ModuleInfo::new(named, shared, names);
    info.undefined = functions(module).filter(|function| function.is_declaration()).map(Value::name).collect();
    add_module_assembly(&mut info, &module_assembly(module));
    info
}

/// Adds the arrays and the functions that `module asm` declares in PTX.
fn add_module_assembly(info: &mut ModuleInfo, text: &str) {
    info.assembly = ptx::ModuleAssembly::read(text);
    // An array that the IR declares as well is the IR's.
    info.assembly.arrays.retain(|array| !info.names.contains(&array.name));
    info.names.extend(info.assembly.arrays.iter().map(|array| array.name.clone()));
    info.names.extend(info.assembly.functions.iter().map(|function| function.name.clone()));
}

/// Returns whether llc generates code for the function.
fn is_emitted(function: FunctionValue<'_>) -> bool {
    function.count_basic_blocks() > 0 && function.get_linkage() != Linkage::AvailableExternally
}

fn function_info(function: FunctionValue<'_>) -> FunctionInfo {
    let symbol = Value::of(function);
    let bounds = bounds(function);
    FunctionInfo {
        name: symbol.name(),
        kernel: is_kernel(symbol),
        visible: !symbol.is_local(),
        replaceable: symbol.is_replaceable(),
        // This matters only for an embedded module, and is then filled in from its text.
        address_taken: false,
        has_shared_parameter: symbol.parameters().into_iter().any(is_shared),
        block: bounds.block(),
        usual_block: None,
        dynamic_shared: None,
        cpu: attribute(function, "target-cpu"),
        features: attribute(function, "target-features").unwrap_or_default(),
        bounds,
    }
}

fn shared_variable(global: GlobalValue<'_>, layout: &TargetData) -> SharedVariable {
    let symbol = Value::of(global);
    SharedVariable {
        name: symbol.name(),
        bytes: Type::of(global.get_value_type()).bytes(layout),
        align: alignment(global, layout).into(),
        external: global.is_declaration(),
        visible: !symbol.is_local(),
    }
}
