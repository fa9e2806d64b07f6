//! Finds launch bounds that no launch can meet or that contradict each other, and kernels of another target.

use inkwell::module::Module;
use inkwell::values::FunctionValue;

use crate::diagnostic::Named;
use crate::finding::Finding;
use crate::ir::llvm::kernels::{SPIR_KERNEL, work_group_size};
use crate::ir::llvm::load::attribute;
use crate::ir::llvm::value::Value;
use crate::target::BlockSize;

pub(super) fn findings(module: &Module<'_>) -> Vec<Finding> {
    let defined = module.get_functions().filter(|function| function.count_basic_blocks() > 0);
    defined.flat_map(function_findings).collect()
}

fn function_findings(function: FunctionValue<'_>) -> Vec<Finding> {
    let name = Value::of(function).name();
    let required = attribute(function, "nvvm.reqntid");
    let maximum = attribute(function, "nvvm.maxntid");
    let mut findings = Vec::new();

    if required.is_some() && maximum.is_some() {
        let message = format!("{name} has both reqntid and maxntid, which ptxas rejects", name = Named(&name));
        findings.push(Finding::error("bounds", message, "keep reqntid alone").about(&name));
    }

    for size in [required, maximum, work_group_size(function)].into_iter().flatten() {
        if let Err(error) = size.parse::<BlockSize>() {
            let message = format!("{name} has a launch bound of {size}, but {error}", name = Named(&name));
            findings.push(Finding::error("bounds", message, "correct the bound in the source").about(&name));
        }
    }

    if function.get_call_conventions() == SPIR_KERNEL {
        let message = format!("{name} is a `spir_kernel`, which is no kernel on this target", name = Named(&name));
        let advice = "compile the source for the GPU's own triple";
        findings.push(Finding::warning("convention", message, advice).about(&name));
    }
    findings
}
