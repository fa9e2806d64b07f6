//! A module to a [`ModuleInfo`].

use inkwell::AddressSpace;
use inkwell::module::{Linkage, Module};
use inkwell::targets::TargetData;
use inkwell::values::{FunctionValue, GlobalValue};

use super::load::{attribute, layout_of};
use super::value::{Type, Value, module_assembly, symbols};
use crate::finding::Finding;
use crate::ptx;
use crate::symbols::{FunctionInfo, ModuleInfo, SharedVariable};
use crate::target::{BlockSize, LaunchBounds, SHARED_ADDRESS_SPACE};

const PTX_KERNEL: u32 = 71;
const SPIR_KERNEL: u32 = 76;
pub(super) const AMDGPU_KERNEL: u32 = 91;

pub(super) fn shared_space() -> AddressSpace {
    AddressSpace::from(SHARED_ADDRESS_SPACE as u16)
}

/// LLVM's reader has already turned `!nvvm.annotations` into attributes and calling conventions.
pub(super) fn is_kernel(function: FunctionValue<'_>) -> bool {
    matches!(function.get_call_conventions(), PTX_KERNEL | AMDGPU_KERNEL)
}

pub(super) fn read(module: &Module<'_>) -> ModuleInfo {
    let layout = layout_of(module);
    let is_emitted = |function: &FunctionValue<'_>| {
        function.count_basic_blocks() > 0 && function.get_linkage() != Linkage::AvailableExternally
    };
    let functions = module.get_functions().filter(is_emitted).map(function_info);
    let shared = module
        .get_globals()
        .filter(|global| global.as_pointer_value().get_type().get_address_space() == shared_space());
    let shared = shared.map(|global| shared_variable(global, &layout));
    let names = symbols(module).into_iter().map(Value::name).collect();
    let mut info =
        ModuleInfo::new(functions.filter(|function| !function.name.is_empty()).collect(), shared.collect(), names);
    info.undefined =
        module.get_functions().map(Value::of).filter(|function| function.is_declaration()).map(Value::name).collect();
    info.assembly = ptx::ModuleAssembly::read(&module_assembly(module));
    // An array that the IR declares as well is the IR's.
    info.assembly.arrays.retain(|array| !info.names.contains(&array.name));
    info.names.extend(info.assembly.arrays.iter().map(|array| array.name.clone()));
    info.names.extend(info.assembly.functions.iter().map(|function| function.name.clone()));
    info
}

/// As `X,Y,Z`.
fn work_group_size(function: FunctionValue<'_>) -> Option<String> {
    let sizes = Value::of(function).metadata("reqd_work_group_size")?.operands().into_iter().map(Value::constant_bits);
    Some(sizes.map(|size| size.unwrap_or(0).to_string()).collect::<Vec<_>>().join(","))
}

pub(super) fn bounds(function: FunctionValue<'_>) -> LaunchBounds {
    let block = |key| attribute(function, key)?.parse().ok();
    let numbers =
        |key| -> Option<Vec<u32>> { attribute(function, key)?.split(',').map(|n| n.trim().parse().ok()).collect() };
    let number = |key| numbers(key)?.first().copied();
    let pair = |key| numbers(key).and_then(|pair| Some((*pair.first()?, pair.get(1).copied())));
    let flat = pair("amdgpu-flat-work-group-size").and_then(|(least, most)| Some((least, most?)));
    LaunchBounds {
        required: block("nvvm.reqntid").or_else(|| work_group_size(function)?.parse().ok()),
        is_in_assembly: block("nvvm.reqntid").is_some(),
        maximum: block("nvvm.maxntid").or_else(|| BlockSize::new(flat?.1, 1, 1).ok()),
        fewest_threads: flat.map(|(least, _)| least),
        registers: number("nvvm.maxnreg"),
        fewest_blocks: number("nvvm.minctasm"),
        most_waves: pair("amdgpu-waves-per-eu").and_then(|(_, most)| most),
        is_uniform: attribute(function, "uniform-work-group-size").is_some_and(|value| value != "false"),
        most_groups: numbers("amdgpu-max-num-workgroups").and_then(|counts| counts.try_into().ok()),
    }
}

/// Bounds that no launch can meet, or that contradict each other.
pub(super) fn bound_findings(module: &Module<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        let name = Value::of(function).name();
        let mut report = |message: String, advice| {
            findings.push(Finding::error("bounds", format!("`{name}` {message}"), advice).about(&name))
        };
        let [required, maximum] = ["nvvm.reqntid", "nvvm.maxntid"].map(|key| attribute(function, key));
        if required.is_some() && maximum.is_some() {
            report("has both reqntid and maxntid, which ptxas rejects".into(), "keep reqntid alone");
        }
        for size in [required, maximum, work_group_size(function)].into_iter().flatten() {
            if let Err(error) = size.parse::<BlockSize>() {
                report(format!("has a launch bound of {size}, but {error}"), "correct the bound in the source");
            }
        }
        if function.get_call_conventions() == SPIR_KERNEL {
            let message = format!("`{name}` is a `spir_kernel`, which is no kernel on this target");
            findings.push(
                Finding::warning("convention", message, "compile the source for the GPU's own triple").about(&name),
            );
        }
    }
    findings
}

fn function_info(function: FunctionValue<'_>) -> FunctionInfo {
    let (symbol, bounds) = (Value::of(function), bounds(function));
    let is_shared_pointer = |value: &Value<'_>| value.type_of().address_space() == Some(SHARED_ADDRESS_SPACE);
    FunctionInfo {
        name: symbol.name(),
        kernel: is_kernel(function),
        visible: !symbol.is_local(),
        replaceable: symbol.is_replaceable(),
        // Only the embedded module is asked, whose text tells.
        address_taken: false,
        has_shared_parameter: symbol.parameters().iter().any(is_shared_pointer),
        block: bounds.block(),
        dynamic_shared: None,
        cpu: attribute(function, "target-cpu"),
        features: attribute(function, "target-features").unwrap_or_default(),
        bounds,
    }
}

pub(super) fn alignment(global: GlobalValue<'_>, layout: &TargetData) -> u32 {
    match global.get_alignment() {
        0 if global.get_value_type().size_of().is_some() => layout.get_preferred_alignment(&global.get_value_type()),
        given => given.max(1),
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
