//! Links in what a module needs from libraries such as libdevice.

use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::targets::TargetMachine;
use rustc_hash::FxHashMap;

use super::load::{Unread, load, run_passes};
use super::value::{Linkage, Value, symbols};
use crate::Error;

pub(super) fn link<'c>(
    context: &'c Context,
    module: &Module<'c>,
    libraries: &[Unread<'_>],
    machine: &TargetMachine,
) -> Result<(), Error> {
    let architecture = |triple: &str| triple.split('-').next().unwrap_or_default().trim_end_matches("64").to_owned();
    let adopt = |library: &Module<'c>| {
        library.set_triple(&module.get_triple());
        library.set_data_layout(&module.get_data_layout());
    };
    // The libraries are joined first, so that they can need each other in any order.
    let mut joined: Option<Module<'c>> = None;
    for &unread in libraries {
        let library = load(context, unread)?;
        let theirs = library.get_triple().as_str().to_string_lossy().into_owned();
        if !theirs.is_empty() && architecture(&theirs) != architecture(unread.triple) {
            return Err(Error::input(format!("{} is for `{theirs}`, not for `{}`", unread.name, unread.triple)));
        }
        adopt(&library);
        match &joined {
            None => joined = Some(library),
            Some(joined) => {
                symbols(joined).into_iter().for_each(keep);
                symbols(&library).into_iter().for_each(keep);
                joined
                    .link_in_module(library)
                    .map_err(|error| Error::input(format!("cannot link {}: {error}", unread.name)))?;
            }
        }
    }
    let Some(joined) = joined else { return Ok(()) };

    let exported = |module: &Module<'c>| {
        symbols(module).into_iter().filter(|s| !s.is_declaration() && !s.is_local() && !s.name().starts_with("llvm."))
    };
    let own: FxHashMap<String, bool> =
        exported(module).map(|symbol| (symbol.name(), symbol.is_replaceable())).collect();
    let mut optional = FxHashMap::default();
    // The linker takes a `linkonce` definition only if something needs it. One that overrides a weak one must stay strong.
    for symbol in exported(&joined).filter(|symbol| own.get(&symbol.name()) != Some(&true)) {
        optional.insert(symbol.name(), symbol.linkage());
        symbol.set_linkage(Linkage::LLVMLinkOnceODRLinkage);
    }
    module.link_in_module(joined).map_err(|error| Error::input(format!("cannot link the libraries: {error}")))?;
    for symbol in exported(module).filter(|symbol| !own.contains_key(&symbol.name())) {
        // The host may write to a variable by its name.
        let is_private = symbol.is_function() || symbol.constant_contents().is_some();
        let original = optional.get(&symbol.name()).copied().flatten().filter(|_| !is_private);
        symbol.set_linkage(original.unwrap_or(Linkage::LLVMInternalLinkage));
    }
    // llc inlines nothing, and libdevice is written to be inlined.
    run_passes(module, "always-inline", machine)
}

/// Nothing in the libraries may need it, but the module still can.
fn keep(symbol: Value<'_>) {
    match symbol.linkage() {
        Some(Linkage::LLVMLinkOnceODRLinkage) => symbol.set_linkage(Linkage::LLVMWeakODRLinkage),
        Some(Linkage::LLVMLinkOnceAnyLinkage) => symbol.set_linkage(Linkage::LLVMWeakAnyLinkage),
        _ => {}
    }
}
