//! Findings about calls to what is not there: libraries that are not linked, and intrinsics that llc cannot lower.

use inkwell::module::Module;

use crate::finding::Finding;
use crate::ir::value::Value;
use crate::target::Target;

/// On a CPU these become calls to the maths library.
#[rustfmt::skip]
const NEED_A_LIBRARY: [&str; 18] = [
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "exp", "exp2", "exp10", "log", "log2",
    "log10", "pow", "powi",
];

pub(crate) fn unlinked_library<'a>(undefined: impl Iterator<Item = &'a str>) -> Option<Finding> {
    let library = |name: &str| match name {
        _ if name.starts_with("__nv_") => Some("libdevice.10.bc, from the CUDA toolkit's nvvm/libdevice"),
        _ if name.starts_with("__ocml_") || name.starts_with("__ockl_") => {
            Some("ocml.bc and the like, from ROCm's amdgcn/bitcode")
        }
        _ => None,
    };
    let missing: Vec<_> = undefined.filter_map(|name| Some((name, library(name)?))).collect();
    let (&(name, library), others) = missing.split_first()?;
    let others = if others.is_empty() { " is".into() } else { format!(" and {} more like it are", others.len()) };
    let message = format!("`{name}`{others} called but not defined, so the result cannot be loaded");
    Some(Finding::error("unresolved", message, format!("give --link {library}")).about(name))
}

pub(super) fn findings(module: &Module<'_>, target: Target) -> Vec<Finding> {
    let declared = module.get_functions().map(Value::of).filter(|function| function.is_declaration());
    let called: Vec<(Value<'_>, String)> = declared.filter(|f| !f.users().is_empty()).map(|f| (f, f.name())).collect();
    let mut findings = Vec::from_iter(unlinked_library(called.iter().map(|(_, name)| name.as_str())));
    for (function, name) in &called {
        let Some(family) = name.strip_prefix("llvm.").and_then(|rest| rest.split('.').next()) else { continue };
        if function.as_function().is_some_and(|function| function.get_intrinsic_id() == 0) {
            let message =
                format!("`{name}` is no intrinsic that LLVM 22 knows, so it becomes a call that nothing defines");
            findings.push(
                Finding::error("intrinsic", message, "make the IR with a front end that uses LLVM 22 or older")
                    .about(name),
            );
            continue;
        }
        let is_foreign =
            matches!((family, target), ("x86" | "aarch64", _) | ("amdgcn", Target::Nvptx) | ("nvvm", Target::Amdgpu));
        let needs_library =
            |call: &Value<'_>| target == Target::Nvptx && NEED_A_LIBRARY.contains(&family) && !is_native(name, *call);
        let Some(call) = function.users().into_iter().find(|call| is_foreign || needs_library(call)) else { continue };
        let caller = call.function().map(Value::name).unwrap_or_default();
        let (why, advice) = match is_foreign {
            true => ("belongs to another target", "compile the source for this GPU's target".to_owned()),
            false => (
                "has no instruction in PTX",
                format!(
                    "call libdevice's `__nv_{family}` or `__nv_{family}f` instead, and give --link libdevice.10.bc"
                ),
            ),
        };
        findings.push(
            Finding::error("intrinsic", format!("`{caller}` calls `{name}`, which {why}; llc aborts"), advice)
                .about(caller)
                .stopping_llc(),
        );
    }
    findings
}

/// Whether llc may lower this call after all. In doubt it is taken to: a false alarm would be worse.
fn is_native(name: &str, call: Value<'_>) -> bool {
    let is_constant = |argument: &Value<'_>| {
        !argument.is_instruction() && argument.kind() != crate::ir::value::Kind::LLVMArgumentValueKind
    };
    let may_approximate = || [" afn ", " fast "].iter().any(|flag| call.printed().contains(flag));
    let family = name.split('.').nth(1).unwrap_or_default();
    match (family, name.contains("f64")) {
        _ if call.users().is_empty() || call.arguments().iter().any(is_constant) => true,
        ("exp2", false) => true,
        ("sin" | "cos" | "tanh", false) => may_approximate(),
        _ => false,
    }
}
