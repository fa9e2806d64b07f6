//! Symbols that PTX cannot spell, and new names for them.

use std::collections::BTreeMap;

use inkwell::module::Module;
use rustc_hash::FxHashSet;

use super::value::{Kind, Value, symbols};
use crate::ptx::names::{self, Flaw, Shadow};

/// From the IR's name to the assembly's.
pub(crate) type Renamed = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Renaming {
    #[default]
    None,
    /// What llc renames by itself.
    AsLlc,
    /// Also the other local symbols that are at fault.
    Local,
    All,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Flaw(Flaw),
    /// llc gives the same name to something of its own in this function, which uses the symbol.
    Hidden(String),
}

/// A leading `\01` only tells LLVM to add no prefix.
fn printed_name(symbol: Value<'_>) -> Vec<u8> {
    let name = symbol.name_bytes();
    name.strip_prefix(b"\x01").unwrap_or(&name).to_vec()
}

pub(super) fn fault(symbol: Value<'_>) -> Option<Fault> {
    let name = printed_name(symbol);
    let is_llvms_own = [&b"llvm."[..], b"nvvm."].iter().any(|prefix| name.starts_with(prefix));
    let is_unprinted = symbol.is_function() && symbol.is_declaration() && symbol.users().is_empty();
    if name.is_empty() || is_llvms_own || is_unprinted {
        return None;
    }
    names::flaw(&name).map(Fault::Flaw).or_else(|| {
        let shadow = names::shadow(str::from_utf8(&name).ok()?)?;
        let hides = |user: &Value<'_>| match shadow {
            Shadow::Parameter(function, number) => {
                printed_name(*user) == function.as_bytes() && number < user.parameters().len()
            }
            Shadow::Generated => true,
        };
        // ptxas also crashes on a function that has the name of its own calls' arguments.
        let is_call = |call: &Value<'_>| call.callee().is_some_and(|callee| !callee.name().starts_with("llvm."));
        let names_argument = name.starts_with(b"param") || name.starts_with(b"retval");
        let itself = (names_argument && symbol.instructions().iter().any(is_call)).then_some(symbol);
        let mut users = symbol.instruction_users().into_iter().filter_map(Value::function).chain(itself);
        users.find(hides).map(|user| Fault::Hidden(user.name()))
    })
}

/// llc renames local symbols that PTX cannot spell. Doing it first, in its order, tells us the names.
pub(super) fn as_llc_does<'c>(module: &Module<'c>) -> Vec<(Value<'c>, String)> {
    let is_renamed = |symbol: &Value<'_>| symbol.is_local() && symbol.kind() != Kind::LLVMGlobalAliasValueKind;
    let mut renamed = Vec::new();
    for symbol in symbols(module).into_iter().filter(is_renamed) {
        let (old, new) = (symbol.name(), names::escaped(&symbol.name_bytes()));
        if old != new {
            symbol.set_name(&new);
            renamed.push((symbol, old));
        }
    }
    renamed
}

pub(super) fn legalize(module: &Module<'_>, renaming: Renaming) -> Renamed {
    let mut renamed = as_llc_does(module);
    let mut seen: FxHashSet<Value<'_>> = renamed.iter().map(|(symbol, _)| *symbol).collect();
    let mut taken: FxHashSet<Vec<u8>> = symbols(module).into_iter().map(printed_name).collect();
    // A function's new name gives its parameters new names, which can hide another symbol; one more round finds those.
    for symbol in [symbols(module), symbols(module)].concat() {
        if (renaming == Renaming::All || (renaming == Renaming::Local && symbol.is_local())) && fault(symbol).is_some()
        {
            renamed.extend(seen.insert(symbol).then(|| (symbol, symbol.name())));
            let new = names::replacements(&printed_name(symbol)).find(|name| taken.insert(name.clone().into_bytes()));
            symbol.set_name(&new.unwrap_or_default());
        }
    }
    renamed.into_iter().map(|(symbol, old)| (old, symbol.name())).collect()
}
