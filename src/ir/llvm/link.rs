//! Links in what a module needs from libraries such as libdevice.

use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::targets::TargetMachine;
use rustc_hash::{FxHashMap, FxHashSet};

use super::load::{load, run_passes};
use super::value::{Linkage, Value, symbols};
use crate::Error;
use crate::ir::unread::Unread;

pub(super) fn link<'c>(
    context: &'c Context,
    module: &Module<'c>,
    libraries: &[Unread<'_>],
    machine: &TargetMachine,
) -> Result<(), Error> {
    let Some((first, others)) = libraries.split_first() else { return Ok(()) };

    // The libraries are joined first, so that they can need each other in any order.
    let joined = load_library(context, module, *first)?;
    for &unread in others {
        let library = load_library(context, module, unread)?;
        keep_unused_definitions(&joined);
        keep_unused_definitions(&library);
        let linked = joined.link_in_module(library);
        linked.map_err(|error| Error::input(format!("cannot link {}: {error}", unread.name)))?;
    }

    link_needed_definitions(module, joined)?;
    // llc inlines nothing, and libdevice is written to be inlined.
    run_passes(module, "always-inline", machine)
}

/// Reads a library, and gives it the triple and the data layout of `module`.
fn load_library<'c>(context: &'c Context, module: &Module<'c>, unread: Unread<'_>) -> Result<Module<'c>, Error> {
    let library = load(context, unread)?;
    let triple = library.get_triple().as_str().to_string_lossy().into_owned();
    if !triple.is_empty() && architecture(&triple) != architecture(unread.triple) {
        return Err(Error::input(format!("{} is for `{triple}`, not for `{}`", unread.name, unread.triple)));
    }

    library.set_triple(&module.get_triple());
    library.set_data_layout(&module.get_data_layout());
    Ok(library)
}

/// Returns the first part of a triple, with `nvptx64` taken for `nvptx`.
fn architecture(triple: &str) -> &str {
    triple.split('-').next().unwrap_or_default().trim_end_matches("64")
}

/// Stops the linker from dropping the `linkonce` definitions that no library needs, since the module still may.
fn keep_unused_definitions(library: &Module<'_>) {
    for symbol in symbols(library) {
        match symbol.linkage() {
            Some(Linkage::LLVMLinkOnceODRLinkage) => symbol.set_linkage(Linkage::LLVMWeakODRLinkage),
            Some(Linkage::LLVMLinkOnceAnyLinkage) => symbol.set_linkage(Linkage::LLVMWeakAnyLinkage),
            _ => {}
        }
    }
}

/// Links in only the definitions that `module` needs, and hides from other modules those that can be hidden.
fn link_needed_definitions<'c>(module: &Module<'c>, library: Module<'c>) -> Result<(), Error> {
    let own: FxHashSet<String> = exported(module).map(Value::name).collect();
    let own_weak: FxHashSet<String> =
        exported(module).filter(|symbol| symbol.is_replaceable()).map(Value::name).collect();

    // The linker takes a `linkonce` definition only if something needs it. One that overrides a weak one must stay strong.
    let mut original_linkages = FxHashMap::default();
    for symbol in exported(&library) {
        if !own_weak.contains(&symbol.name())
            && let Some(linkage) = symbol.linkage()
        {
            original_linkages.insert(symbol.name(), linkage);
            symbol.set_linkage(Linkage::LLVMLinkOnceODRLinkage);
        }
    }

    module.link_in_module(library).map_err(|error| Error::input(format!("cannot link the libraries: {error}")))?;

    for symbol in exported(module).filter(|symbol| !own.contains(&symbol.name())) {
        // The host may write to a variable by its name, so a variable stays visible unless it is constant.
        let is_writable = !symbol.is_function() && symbol.constant_contents().is_none();
        match original_linkages.get(&symbol.name()) {
            Some(&original) if is_writable => symbol.set_linkage(original),
            _ => symbol.set_linkage(Linkage::LLVMInternalLinkage),
        }
    }
    Ok(())
}

/// Returns the definitions that other modules can name.
fn exported<'c>(module: &Module<'c>) -> impl Iterator<Item = Value<'c>> {
    let visible = symbols(module).into_iter().filter(|symbol| !symbol.is_declaration() && !symbol.is_local());
    visible.filter(|symbol| !symbol.name().starts_with("llvm."))
}
