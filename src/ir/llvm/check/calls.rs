//! Finds calls to what is not there: libraries that are not linked, and intrinsics that llc cannot lower.

use inkwell::module::Module;

use crate::diagnostic::Flag;
use crate::finding::Finding;
use crate::ir::llvm::value::{Value, functions};
use crate::ir::text::unlinked_library;
use crate::target::Target;

/// On a CPU these intrinsics become calls to the maths library.
#[rustfmt::skip]
const NEED_A_LIBRARY: [&str; 18] = [
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "exp", "exp2", "exp10", "log", "log2",
    "log10", "pow", "powi",
];

pub(super) fn findings(module: &Module<'_>, target: Target) -> Vec<Finding> {
    let undefined: Vec<Value<'_>> =
        functions(module).filter(|function| function.is_declaration() && function.is_used()).collect();
    let names: Vec<String> = undefined.iter().map(|function| function.name()).collect();

    let mut findings = Vec::new();
    if let Some(finding) = unlinked_library(names.iter().map(String::as_str)) {
        findings.push(finding);
    }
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
