//! Finds the symbols whose names PTX cannot take, and the kernels that llc renames without a word.

use inkwell::module::Module;
use rustc_hash::FxHashMap;

use crate::finding::Finding;
use crate::ir::llvm::kernels::is_kernel;
use crate::ir::llvm::rename::{self, NameFault, Rename};
use crate::ir::llvm::value::{Value, symbols};
use crate::ptx::names::Flaw;

/// Checks a module to which `renamed_by_llc` has been applied. The findings speak of the names that the user knows.
pub(super) fn findings<'c>(module: &Module<'c>, renamed_by_llc: &[Rename<'c>]) -> Vec<Finding> {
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
