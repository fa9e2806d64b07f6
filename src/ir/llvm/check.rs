//! Finds what in a module would make llc abort, or the assembler reject the result.

use inkwell::module::Module;
use inkwell::values::FunctionValue;
use rustc_hash::FxHashMap;

use super::context::with_context;
use super::kernels::{SPIR_KERNEL, is_kernel, work_group_size};
use super::load::{attribute, load};
use super::rename::{self, NameFault, Rename};
use super::value::{Value, definitions, functions, has_debug_info, symbols};
use super::{read_symbols, shared_arrays};
use crate::Error;
use crate::diagnostic::{Flag, Named};
use crate::finding::Finding;
use crate::ir::plain::Inspected;
use crate::ir::text::{debug_names, unlinked_library};
use crate::ir::unread::Unread;
use crate::ptx::names::Flaw;
use crate::target::{BlockSize, Target};

/// On a CPU these intrinsics become calls to the maths library.
#[rustfmt::skip]
const NEED_A_LIBRARY: [&str; 18] = [
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "exp", "exp2", "exp10", "log", "log2",
    "log10", "pow", "powi",
];

pub(crate) fn inspect(unread: Unread<'_>, target: Target) -> Result<Inspected, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut findings = call_findings(&module, target);
        findings.extend(definitions(&module).filter_map(Value::as_function).flat_map(bound_findings));

        let mut has_local_fault = false;
        if target == Target::Nvptx {
            findings.extend(shared_arrays::findings(&module));

            // A name that llc mends by itself is no fault, so its renaming comes first.
            let renamed_by_llc = rename::as_llc_does(&module);
            findings.extend(name_findings(&module, &renamed_by_llc));
            has_local_fault =
                symbols(&module).into_iter().any(|symbol| symbol.is_local() && rename::fault(symbol).is_some());

            if has_debug_info(&module) {
                findings.extend(debug_names::findings(&module.print_to_string().to_string_lossy()));
            }
        }
        Ok(Inspected { findings, info: read_symbols::read(&module), has_local_fault })
    })
}

/// Finds calls to what is not there: libraries that are not linked, and intrinsics that llc cannot lower.
fn call_findings(module: &Module<'_>, target: Target) -> Vec<Finding> {
    let undefined: Vec<Value<'_>> =
        functions(module).filter(|function| function.is_declaration() && function.is_used()).collect();
    let names: Vec<String> = undefined.iter().map(|function| function.name()).collect();

    let mut findings = Vec::from_iter(unlinked_library(names.iter().map(String::as_str)));
    findings.extend(undefined.into_iter().filter_map(|function| intrinsic_finding(function, target)));
    findings
}

/// Returns why llc cannot lower the calls to `function`, if that is an intrinsic.
fn intrinsic_finding(function: Value<'_>, target: Target) -> Option<Finding> {
    let name = function.name();
    // The stem is `sin` in `llvm.sin.f32`, and `nvvm` in `llvm.nvvm.barrier0`.
    let stem = name.strip_prefix("llvm.")?.split('.').next()?;

    if function.as_function()?.get_intrinsic_id() == 0 {
        let message = format!("`{name}` is no intrinsic that LLVM 22 knows, so it becomes a call that nothing defines");
        let advice = "make the IR with a front end that uses LLVM 22 or older";
        return Some(Finding::error("intrinsic", message, advice).about(&name));
    }

    if matches!((stem, target), ("x86" | "aarch64", _) | ("amdgcn", Target::Nvptx) | ("nvvm", Target::Amdgpu)) {
        let call = *function.users().first()?;
        return Some(fatal_call(call, &name, "belongs to another target", "compile the source for this GPU's target"));
    }

    if target == Target::Nvptx && NEED_A_LIBRARY.contains(&stem) {
        let call = function.users().into_iter().find(|&call| !may_be_lowered(call, &name, stem))?;
        let advice = format!(
            "call libdevice's `__nv_{stem}` or `__nv_{stem}f` instead, and give {} libdevice.10.bc",
            Flag("link")
        );
        return Some(fatal_call(call, &name, "has no instruction in PTX", &advice));
    }
    None
}

fn fatal_call(call: Value<'_>, intrinsic: &str, reason: &str, advice: &str) -> Finding {
    let caller = call.function().map(Value::name).unwrap_or_default();
    let message = format!("`{caller}` calls `{intrinsic}`, which {reason}; llc aborts");
    Finding::error("intrinsic", message, advice).about(caller).stopping_llc()
}

/// Returns whether llc may cope with this call after all. In doubt it is taken to, because a false alarm would be worse.
fn may_be_lowered(call: Value<'_>, name: &str, stem: &str) -> bool {
    // llc may delete or fold the call.
    if !call.is_used() || call.arguments().iter().any(|argument| !argument.is_runtime_value()) {
        return true;
    }
    if name.contains("f64") {
        return false;
    }
    match stem {
        "exp2" => true,
        "sin" | "cos" | "tanh" => may_be_approximated(call),
        _ => false,
    }
}

fn may_be_approximated(call: Value<'_>) -> bool {
    let text = call.printed();
    text.contains(" afn ") || text.contains(" fast ")
}

/// Finds launch bounds that no launch can meet or that contradict each other, and kernels of another target.
fn bound_findings(function: FunctionValue<'_>) -> Vec<Finding> {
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

/// Finds the symbols whose names PTX cannot take, and the kernels that llc renames without a word.
///
/// `renamed_by_llc` has been applied to the module. The findings speak of the names that the user knows.
fn name_findings<'c>(module: &Module<'c>, renamed_by_llc: &[Rename<'c>]) -> Vec<Finding> {
    let old_names: FxHashMap<Value<'c>, &String> =
        renamed_by_llc.iter().map(|rename| (rename.symbol, &rename.old_name)).collect();

    let mut findings = Vec::new();
    for symbol in symbols(module) {
        match (rename::fault(symbol), old_names.get(&symbol)) {
            (Some(fault), Some(old_name)) => findings.push(faulty_name(symbol, old_name, &fault)),
            (Some(fault), None) => findings.push(faulty_name(symbol, &symbol.name(), &fault)),
            (None, Some(old_name)) if is_kernel(symbol) => findings.push(renamed_kernel(symbol, old_name)),
            (None, _) => {}
        }
    }
    findings
}

fn renamed_kernel(kernel: Value<'_>, old_name: &str) -> Finding {
    let message = format!("llc silently renames the internal kernel `{old_name}` to `{}`", kernel.name());
    let advice = "launch it by the new name; `--table` lists every rename";
    Finding { is_fixable: true, ..Finding::warning("renamed", message, advice).about(old_name) }
}

fn faulty_name(symbol: Value<'_>, name: &str, fault: &NameFault) -> Finding {
    let message = format!("the {} `{name}` {}", noun(symbol), explanation(fault));
    let advice = if symbol.is_local() {
        "`regroom check --fix` renames it, and `compile` does so by itself"
    } else {
        "rename it, or have `--fix` do so; the host and other modules must then use the name that `--table` lists"
    };
    Finding {
        is_fixable: true,
        spoils_kernel: !symbol.is_local() && (is_kernel(symbol) || matches!(fault, NameFault::Hidden(_))),
        stops_llc: *fault == NameFault::Flaw(Flaw::Character),
        ..Finding::error("name", message, advice).about(name)
    }
}

fn explanation(fault: &NameFault) -> String {
    match fault {
        NameFault::Flaw(Flaw::Dot) => "has a dot, which is not legal in a PTX name; ptxas rejects it".into(),
        NameFault::Flaw(Flaw::Character) => "has characters that are not legal in a PTX name; llc aborts".into(),
        NameFault::Flaw(Flaw::Start) => {
            "is not a legal PTX name, which cannot start with a digit or be a lone `_` or `$`".into()
        }
        NameFault::Flaw(Flaw::Reserved) => "has a name that is reserved in PTX; ptxas rejects it".into(),
        NameFault::Hidden(user) => {
            format!("has the name of a parameter or a local that llc generates, which hides it in `{user}`")
        }
    }
}

fn noun(symbol: Value<'_>) -> &'static str {
    if is_kernel(symbol) {
        "kernel"
    } else if symbol.is_function() {
        "function"
    } else if symbol.is_alias() {
        "alias"
    } else {
        "global"
    }
}
