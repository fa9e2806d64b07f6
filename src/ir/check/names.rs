//! Findings about the names of symbols.

use inkwell::module::Module;
use rustc_hash::FxHashMap;

use crate::finding::Finding;
use crate::ir::read_symbols::is_kernel;
use crate::ir::rename::{self, Fault};
use crate::ir::value::{Kind, Value, symbols};
use crate::ptx::names::Flaw;

/// Renames what llc would. Returns whether a local symbol is still at fault after that.
pub(super) fn findings(module: &Module<'_>, findings: &mut Vec<Finding>) -> bool {
    let by_llc: FxHashMap<Value<'_>, String> = rename::as_llc_does(module).into_iter().collect();
    let mut has_local_fault = false;
    for symbol in symbols(module) {
        let (name, kind) = (by_llc.get(&symbol).cloned().unwrap_or_else(|| symbol.name()), kind(symbol));
        let Some(fault) = rename::fault(symbol) else {
            if by_llc.contains_key(&symbol) && kind == "kernel" {
                let message = format!("llc silently renames the internal kernel `{name}` to `{}`", symbol.name());
                let advice = "launch it by the new name; `--table` lists every rename";
                findings.push(Finding { is_fixable: true, ..Finding::warning("renamed", message, advice).about(name) });
            }
            continue;
        };
        has_local_fault |= symbol.is_local();
        let why = match &fault {
            Fault::Flaw(Flaw::Dot) => "has a dot, which is not legal in a PTX name; ptxas rejects it".into(),
            Fault::Flaw(Flaw::Character) => "has characters that are not legal in a PTX name; llc aborts".into(),
            Fault::Flaw(Flaw::Start) => {
                "is not a legal PTX name, which cannot start with a digit or be a lone `_` or `$`".into()
            }
            Fault::Flaw(Flaw::Reserved) => "has a name that is reserved in PTX; ptxas rejects it".into(),
            Fault::Hidden(user) => {
                format!("has the name of a parameter or a local that llc generates, which hides it in `{user}`")
            }
        };
        let advice = match symbol.is_local() {
            true => "`regroom check --fix` renames it, and `compile` does so by itself",
            false => {
                "rename it, or have `--fix` do so; the host and other modules must then use the name that `--table` lists"
            }
        };
        let spoils_kernel = !symbol.is_local() && (kind == "kernel" || matches!(fault, Fault::Hidden(_)));
        let finding = Finding::error("name", format!("the {kind} `{name}` {why}"), advice).about(name);
        findings.push(Finding {
            is_fixable: true,
            spoils_kernel,
            stops_llc: fault == Fault::Flaw(Flaw::Character),
            ..finding
        });
    }
    has_local_fault
}

fn kind(symbol: Value<'_>) -> &'static str {
    match symbol.as_function() {
        Some(function) if is_kernel(function) => "kernel",
        Some(_) => "function",
        None if symbol.kind() == Kind::LLVMGlobalAliasValueKind => "alias",
        None => "global",
    }
}
