//! Finds the symbols that PTX cannot spell, and gives them new names.

use inkwell::module::Module;
use rustc_hash::FxHashSet;

use super::value::{Value, symbols};
use crate::ir::plain::{Renamed, Renaming};
use crate::ptx::names::{self, Flaw, Shadow};

/// What is wrong with the name of a symbol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum NameFault {
    Flaw(Flaw),
    /// llc gives the same name to something of its own in this function, which uses the symbol.
    Hidden(String),
}

/// A symbol that has got a new name.
pub(super) struct Rename<'c> {
    pub symbol: Value<'c>,
    pub old_name: String,
}

pub(super) fn fault(symbol: Value<'_>) -> Option<NameFault> {
    let name = printed_name(symbol);
    let is_llvms_own = name.starts_with(b"llvm.") || name.starts_with(b"nvvm.");
    let is_unprinted = symbol.is_function() && symbol.is_declaration() && !symbol.is_used();
    if name.is_empty() || is_llvms_own || is_unprinted {
        return None;
    }

    if let Some(flaw) = names::flaw(&name) {
        return Some(NameFault::Flaw(flaw));
    }
    let function = hiding_function(symbol, str::from_utf8(&name).ok()?)?;
    Some(NameFault::Hidden(function.name()))
}

/// Renames the local symbols that PTX cannot spell, as llc would. Doing it first, in llc's order, tells us the names.
pub(super) fn as_llc_does<'c>(module: &Module<'c>) -> Vec<Rename<'c>> {
    let mut renames = Vec::new();
    for symbol in symbols(module) {
        if !symbol.is_local() || symbol.is_alias() {
            continue;
        }
        let old_name = symbol.name();
        let new_name = names::escaped(&symbol.name_bytes());
        if old_name != new_name {
            symbol.set_name(&new_name);
            renames.push(Rename { symbol, old_name });
        }
    }
    renames
}

/// Renames what llc would, and then those symbols at fault that `renaming` covers.
pub(super) fn legalize(module: &Module<'_>, renaming: Renaming) -> Renamed {
    let mut renames = as_llc_does(module);
    let mut already_renamed: FxHashSet<Value<'_>> = renames.iter().map(|rename| rename.symbol).collect();
    let mut taken: FxHashSet<Vec<u8>> = symbols(module).into_iter().map(printed_name).collect();

    // A function's new name gives its parameters new names, which can hide another symbol. A second round finds those.
    for _round in 0..2 {
        for symbol in symbols(module) {
            if !may_rename(symbol, renaming) || fault(symbol).is_none() {
                continue;
            }
            if already_renamed.insert(symbol) {
                renames.push(Rename { symbol, old_name: symbol.name() });
            }
            let free_name = names::replacements(&printed_name(symbol)).find(|name| !taken.contains(name.as_bytes()));
            let new_name = free_name.unwrap_or_default();
            symbol.set_name(&new_name);
            taken.insert(new_name.into_bytes());
        }
    }
    renames.into_iter().map(|rename| (rename.old_name, rename.symbol.name())).collect()
}

fn may_rename(symbol: Value<'_>, renaming: Renaming) -> bool {
    match renaming {
        Renaming::None | Renaming::AsLlc => false,
        Renaming::Local => symbol.is_local(),
        Renaming::All => true,
    }
}

/// Returns the name as llc prints it. A leading `\01` only tells LLVM to add no prefix.
fn printed_name(symbol: Value<'_>) -> Vec<u8> {
    let name = symbol.name_bytes();
    name.strip_prefix(b"\x01").unwrap_or(&name).to_vec()
}

/// Returns a function that uses `symbol`, and in which llc gives `name` to something of its own.
fn hiding_function<'c>(symbol: Value<'c>, name: &str) -> Option<Value<'c>> {
    let shadow = names::shadow(name)?;
    let mut users: Vec<Value<'c>> = symbol.instruction_users().into_iter().filter_map(Value::function).collect();

    // ptxas also crashes on a function that has the name of its own calls' arguments.
    let names_argument = name.starts_with("param") || name.starts_with("retval");
    if names_argument && symbol.instructions().into_iter().any(is_real_call) {
        users.push(symbol);
    }

    users.into_iter().find(|&user| match shadow {
        Shadow::Parameter(function, number) => {
            printed_name(user) == function.as_bytes() && number < user.parameters().len()
        }
        Shadow::Generated => true,
    })
}

/// Returns whether the instruction calls something other than an intrinsic.
fn is_real_call(instruction: Value<'_>) -> bool {
    instruction.callee().is_some_and(|callee| !callee.name().starts_with("llvm."))
}
